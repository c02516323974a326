/*
 * One sanlock host: starts a daemon, joins, then acquires and releases on request.
 *
 *     sanlock-driver DAEMON LEASES HOST_ID SECTOR_SIZE RESOURCES
 *
 * Standard input is a socket. A request is two uint64s, a verb and a resource. So is its answer:
 * whether it was done, and the nanoseconds that sanlock took. One answer first says "joined".
 * Host 1 formats the leases. The daemon ends with this process.
 */

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <sanlock.h>
#include <sanlock_admin.h>
#include <sanlock_resource.h>
#include <sanlock_rv.h>

enum { ACQUIRE, RELEASE };

enum {
    MIB = 1 << 20,
    /* A resource for few hosts has less to scan. */
    NUM_HOSTS = 8,
    /* In seconds. It sets how long joining takes, and has no part in acquiring. */
    IO_TIMEOUT = 2,
};

static const char SPACE[] = "bench";

static void check(int result, const char *what)
{
    if (result >= 0)
        return;
    const char *why = result > -200 ? strerror(-result) : sanlock_strerror(result);
    fprintf(stderr, "sanlock: cannot %s: %s (%d)\n", what, why, result);
    exit(1);
}

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static void answer(uint64_t is_done, uint64_t nanoseconds)
{
    uint64_t words[2] = { is_done, nanoseconds };
    if (send(STDIN_FILENO, words, sizeof words, 0) != sizeof words)
        exit(1);
}

/* In the foreground, with no watchdog, no memory locking, no raised priority and no logs. */
static pid_t start_daemon(const char *program, const char *name)
{
    pid_t pid = fork();
    if (pid < 0) {
        perror("sanlock: fork");
        exit(1);
    }
    if (pid > 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (freopen("/dev/null", "r", stdin) && freopen("/dev/null", "w", stderr))
        execl(program, "sanlock", "daemon", "-D", "-w", "0", "-l", "0", "-h", "0", "-L", "-1",
              "-S", "-1", "-e", name, (char *)NULL);
    _exit(127);
}

static int register_with(pid_t daemon)
{
    int client = sanlock_register();
    for (int tries = 0; client < 0 && tries < 3000 && !waitpid(daemon, NULL, WNOHANG); tries++) {
        usleep(10000);
        client = sanlock_register();
    }
    check(client, "reach its daemon");
    return client;
}

static void aim(struct sanlk_resource *resource, uint64_t index)
{
    snprintf(resource->name, SANLK_NAME_LEN, "lock-%020llu", (unsigned long long)index);
    resource->disks[0].offset = (1 + index) * MIB;
}

static int is_refusal(int result)
{
    return result == SANLK_ACQUIRE_IDLIVE || result == SANLK_ACQUIRE_OWNED ||
           result == SANLK_ACQUIRE_OWNED_RETRY || result == SANLK_ACQUIRE_OTHER;
}

int main(int argc, char **argv)
{
    if (argc != 6 || strlen(argv[2]) >= SANLK_PATH_LEN) {
        fprintf(stderr, "sanlock: bad arguments, or the path of the leases is too long\n");
        return 1;
    }
    int is_4k = atoi(argv[4]) == 4096;

    struct sanlk_lockspace space = { .host_id = atoi(argv[3]) };
    space.flags = SANLK_LSF_ALIGN1M | (is_4k ? SANLK_LSF_SECTOR4K : SANLK_LSF_SECTOR512);
    strcpy(space.name, SPACE);
    strcpy(space.host_id_disk.path, argv[2]);

    struct sanlk_resource *resource = calloc(1, sizeof *resource + sizeof(struct sanlk_disk));
    if (!resource)
        return 1;
    resource->flags = SANLK_RES_ALIGN1M | (is_4k ? SANLK_RES_SECTOR4K : SANLK_RES_SECTOR512);
    resource->num_disks = 1;
    strcpy(resource->lockspace_name, SPACE);
    strcpy(resource->disks[0].path, argv[2]);

    /* The daemon has a child of its own, which ends after it. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t daemon = start_daemon(argv[1], argv[3]);
    int client = register_with(daemon);
    if (space.host_id == 1) {
        check(sanlock_write_lockspace(&space, 0, 0, IO_TIMEOUT), "format a lockspace");
        for (int index = 0; index < atoi(argv[5]); index++) {
            aim(resource, index);
            /* Twice, because 3.8.5's daemon takes num_hosts from the argument named max_hosts. */
            check(sanlock_write_resource(resource, NUM_HOSTS, NUM_HOSTS, 0), "format a resource");
        }
    }
    check(sanlock_add_lockspace_timeout(&space, 0, IO_TIMEOUT), "join");
    answer(1, 0);

    uint64_t request[2];
    while (recv(STDIN_FILENO, request, sizeof request, MSG_WAITALL) == sizeof request) {
        aim(resource, request[1]);
        uint64_t started = now();
        int result = request[0] == ACQUIRE
            ? sanlock_acquire(client, -1, SANLK_ACQUIRE_OWNER_NOWAIT, 1, &resource, NULL)
            : sanlock_release(client, -1, 0, 1, &resource);
        uint64_t took = now() - started;
        if (request[0] != ACQUIRE || !is_refusal(result))
            check(result, request[0] == ACQUIRE ? "acquire" : "release");
        answer(result >= 0, took);
    }
    kill(daemon, SIGKILL);
    while (wait(NULL) > 0)
        continue;
    return 0;
}
