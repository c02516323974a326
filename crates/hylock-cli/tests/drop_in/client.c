/*
 * A registered client of the daemon in SANLOCK_RUN_DIR. Each line of input is one call of sanlock's
 * client library, and gets one line: the result, and what else came back. Bars part a list's items.
 *
 *   FLAGS      names joined by +, or none
 *   TARGET     self, or the pid of a registered client
 *   LOCKSPACE  name:host id:path:offset[:FLAGS]
 *   RESOURCE   lockspace:name:path:offset[:FLAGS[:version[:disks]]]
 */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sanlock.h>
#include <sanlock_admin.h>
#include <sanlock_resource.h>

enum { MIB = 1 << 20, VALUE_MAX = 8192 };

static const struct {
    const char *name;
    uint32_t value;
} FLAGS[] = {
    { "none", 0 },
    { "version", SANLK_RES_LVER },
    { "shared", SANLK_RES_SHARED },
    { "persistent", SANLK_RES_PERSISTENT },
    { "1M", SANLK_RES_ALIGN1M },
    { "2M", SANLK_RES_ALIGN2M },
    { "4M", SANLK_RES_ALIGN4M },
    { "8M", SANLK_RES_ALIGN8M },
    { "512", SANLK_RES_SECTOR512 },
    { "4K", SANLK_RES_SECTOR4K },
    { "value", SANLK_ACQUIRE_LVB },
    { "adopt", SANLK_ACQUIRE_ORPHAN },
    { "adopt-only", SANLK_ACQUIRE_ORPHAN_ONLY },
    { "nowait", SANLK_ACQUIRE_OWNER_NOWAIT },
    { "all", SANLK_REL_ALL },
    { "rename", SANLK_REL_RENAME },
    { "orphan", SANLK_REL_ORPHAN },
    { "async", SANLK_ADD_ASYNC },
    { "unused", SANLK_REM_UNUSED },
    { "wait", SANLK_INQ_WAIT },
    { "clear", SANLK_WRITE_CLEAR },
    { "next", SANLK_REQUEST_NEXT_LVER },
    { "force", SANLK_REQ_FORCE },
    { "graceful", SANLK_REQ_GRACEFUL },
    { "no-sigkill", SANLK_RESTRICT_SIGKILL },
    { "no-sigterm", SANLK_RESTRICT_SIGTERM },
    { "current", SANLK_SETEV_CUR_GENERATION },
    { "replace", SANLK_SETEV_REPLACE_EVENT },
};

static int registered, events = -1;
/* What is left of the line. */
static char *rest;

static const char *next(char **text, const char *separator)
{
    return *text ? strsep(text, separator) : "";
}

static char *word(void)
{
    return (char *)next(&rest, " ");
}

static uint64_t number(const char *text)
{
    char *unit;
    uint64_t count = strtoull(text, &unit, 10);
    return *unit == 'M' ? count * MIB : count;
}

static uint32_t flags(const char *text)
{
    uint32_t all = 0;
    for (char *names = *text ? (char *)text : NULL; names;) {
        const char *name = strsep(&names, "+");
        size_t index = 0;
        while (strcmp(FLAGS[index].name, name))
            if (++index == sizeof FLAGS / sizeof *FLAGS)
                abort();
        all |= FLAGS[index].value;
    }
    return all;
}

/* A name may fill its field, with no NUL. */
static void set_name(char *field, const char *name)
{
    memcpy(field, name, strnlen(name, SANLK_NAME_LEN));
}

static struct sanlk_disk disk(char **fields)
{
    struct sanlk_disk it = { 0 };
    snprintf(it.path, sizeof it.path, "%s", next(fields, ":"));
    it.offset = number(next(fields, ":"));
    return it;
}

static struct sanlk_lockspace *lockspace(void)
{
    char *fields = word();
    struct sanlk_lockspace *it = calloc(1, sizeof *it);
    set_name(it->name, next(&fields, ":"));
    it->host_id = number(next(&fields, ":"));
    it->host_id_disk = disk(&fields);
    it->flags = flags(next(&fields, ":"));
    return it;
}

static struct sanlk_resource *resource(void)
{
    char *fields = word();
    struct sanlk_resource *it = calloc(1, sizeof *it + SANLK_MAX_DISKS * sizeof *it->disks);
    set_name(it->lockspace_name, next(&fields, ":"));
    set_name(it->name, next(&fields, ":"));
    it->disks[0] = disk(&fields);
    it->flags = flags(next(&fields, ":"));
    it->lver = number(next(&fields, ":"));
    it->num_disks = fields ? number(fields) : 1;
    return it;
}

/* Prints the result, and says whether more may follow it. */
static int say(int result)
{
    printf("%d", result);
    return result >= 0;
}

static void show_resource(const struct sanlk_resource *it, int has_version)
{
    printf(" %.48s:%.48s:%s:%" PRIu64 "M flags=%x", it->lockspace_name, it->name, it->disks[0].path,
           it->disks[0].offset / MIB, it->flags);
    if (has_version)
        printf(" version=%" PRIu64 "M:%" PRIu64, it->disks[0].offset / MIB, it->lver);
}

static void show_lockspace(const struct sanlk_lockspace *it)
{
    printf(" %.48s:%" PRIu64 ":%s:%" PRIu64 "M flags=%x", it->name, it->host_id,
           it->host_id_disk.path, it->host_id_disk.offset / MIB, it->flags);
}

/* As runs of equal bytes. */
static void show_value(const unsigned char *value, int length)
{
    for (int start = 0, end = 0; start < length; start = end) {
        while (end < length && value[end] == value[start])
            end++;
        printf(" %dx%d", value[start], end - start);
    }
}

#define IS(name) (!strcmp(verb, name))

/* VERB TARGET FLAGS RESOURCE... */
static void call_for_target(const char *verb)
{
    const char *target = word();
    int pid = strcmp(target, "self") ? atoi(target) : -1, socket = pid < 0 ? registered : -1;
    uint32_t how = flags(word());
    struct sanlk_resource *given[2 * SANLK_MAX_RESOURCES], **held = NULL;
    int count = 0;
    while (rest)
        given[count++] = resource();
    char *state;
    if (IS("acquire")) {
        say(sanlock_acquire(socket, pid, how, count, given, NULL));
    } else if (IS("release")) {
        say(sanlock_release(socket, pid, how, count, given));
    } else if (IS("convert")) {
        say(sanlock_convert(socket, pid, how, given[0]));
    } else if (say(sanlock_inquire(socket, pid, how, &count, &state)) && count) {
        /* One at a time, as the library parses no more than eight at once. */
        for (held = given; state; held++) {
            if (sanlock_str_to_res(strsep(&state, " "), held))
                abort();
            printf(" |");
            show_resource(*held, (*held)->flags & SANLK_RES_LVER);
        }
        if (held - given != count)
            abort();
    }
}

/* VERB FLAGS RESOURCE ARGUMENT... */
static void call_on_resource(const char *verb)
{
    uint32_t how = flags(word());
    struct sanlk_resource *it = resource();
    struct sanlk_host *owners;
    char value[VALUE_MAX];
    int count;
    if (IS("write_resource")) {
        count = number(word());
        say(sanlock_write_resource(it, count, count, how));
    } else if (IS("init_resource")) {
        say(sanlock_init(NULL, it, 0, 0));
    } else if (IS("read_resource")) {
        if (say(sanlock_read_resource(it, how)))
            show_resource(it, 1);
    } else if (IS("owners")) {
        if (!say(sanlock_read_resource_owners(it, how, &owners, &count)))
            return;
        printf(" %s", it->flags & SANLK_RES_SHARED ? "shared" : count ? "exclusive" : "free");
        for (int index = 0; index < count; index++)
            printf(" | %" PRIu64 ".%" PRIu64, owners[index].host_id, owners[index].generation);
    } else if (IS("set_value")) {
        memset(value, number(word()), sizeof value);
        say(sanlock_set_lvb(how, it, value, number(word())));
    } else if (IS("get_value")) {
        memset(value, 255, sizeof value);
        count = number(word());
        if (say(sanlock_get_lvb(how, it, value, count)))
            show_value((unsigned char *)value, count);
    } else if (IS("request")) {
        say(sanlock_request(how, flags(word()), it));
    } else if (IS("examine")) {
        say(sanlock_examine(how, NULL, it));
    } else {
        abort();
    }
}

/* VERB FLAGS LOCKSPACE [TIMEOUT] */
static void call_on_lockspace(const char *verb)
{
    uint32_t how = flags(word());
    struct sanlk_lockspace *it = lockspace();
    uint32_t timeout = number(word());
    if (IS("write_lockspace")) {
        say(sanlock_write_lockspace(it, 0, how, timeout));
    } else if (IS("read_lockspace")) {
        if (!say(sanlock_read_lockspace(it, how, &timeout)))
            return;
        show_lockspace(it);
        printf(" timeout=%u", timeout);
    } else if (IS("add_lockspace")) {
        say(sanlock_add_lockspace_timeout(it, how, timeout));
    } else if (IS("inq_lockspace")) {
        say(sanlock_inq_lockspace(it, how));
    } else if (IS("rem_lockspace")) {
        say(sanlock_rem_lockspace(it, how));
    } else {
        abort();
    }
}

static void call(const char *verb)
{
    struct sanlk_lockspace *lockspaces;
    struct sanlk_host *hosts;
    struct sanlk_host_event event = { 0 };
    uint64_t from, generation;
    int count;
    if (IS("acquire") || IS("release") || IS("convert") || IS("inquire")) {
        call_for_target(verb);
    } else if (strstr(verb, "_lockspace")) {
        call_on_lockspace(verb);
    } else if (IS("lockspaces")) {
        if (!say(sanlock_get_lockspaces(&lockspaces, &count, 0)))
            return;
        for (int index = 0; index < count; index++) {
            printf(" |");
            show_lockspace(&lockspaces[index]);
        }
    } else if (IS("hosts")) {
        const char *name = word();
        if (!say(sanlock_get_hosts(name, number(word()), &hosts, &count, 0)))
            return;
        for (struct sanlk_host *it = hosts; it < hosts + count; it++) {
            static const char *STATES[16] = { "", "unknown", "free", "live", "fail", "dead" };
            printf(" | %" PRIu64 ".%" PRIu64 " %s", it->host_id, it->generation,
                   STATES[it->flags & SANLK_HOST_MASK]);
            if (it->timestamp)
                printf(" timeout=%u", it->io_timeout);
        }
    } else if (IS("align")) {
        char *fields = word();
        struct sanlk_disk it = disk(&fields);
        say(sanlock_align(&it));
    } else if (IS("set_config")) {
        const char *name = word();
        say(sanlock_set_config(name, 0, number(word()), NULL));
    } else if (IS("restrict")) {
        say(sanlock_restrict(registered, flags(word())));
    } else if (IS("killpath")) {
        const char *path = word();
        say(sanlock_killpath(registered, 0, path, rest ? rest : ""));
    } else if (IS("version")) {
        uint32_t version, protocol;
        if (say(sanlock_version(0, &version, &protocol)))
            printf(" protocol=%u", protocol);
    } else if (IS("reg_event")) {
        events = sanlock_reg_event(word(), NULL, 0);
        say(events < 0 ? events : 0);
    } else if (IS("end_event")) {
        say(sanlock_end_event(events, word(), 0));
    } else if (IS("set_event")) {
        uint32_t how = flags(word());
        const char *name = word();
        event.host_id = number(word());
        event.event = number(word());
        event.data = number(word());
        say(sanlock_set_event(name, &event, how));
    } else if (IS("get_event")) {
        if (say(sanlock_get_event(events, 0, &event, &from, &generation)))
            printf(" from=%" PRIu64 ".%" PRIu64 " to=%" PRIu64 ".%" PRIu64 " %" PRIu64 " %" PRIu64,
                   from, generation, event.host_id, event.generation, event.event, event.data);
    } else {
        call_on_resource(verb);
    }
}

int main(void)
{
    registered = sanlock_register();
    char *line = NULL;
    size_t room = 0;
    while (registered >= 0 && getline(&line, &room, stdin) > 0) {
        line[strcspn(line, "\n")] = 0;
        rest = line;
        call(word());
        printf("\n");
        fflush(stdout);
    }
    return registered < 0;
}
