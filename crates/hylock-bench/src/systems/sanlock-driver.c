/*
 * One client of the sanlock daemon in SANLOCK_RUN_DIR.
 *
 *     sanlock-driver LEASES HOST_ID SECTOR_SIZE
 *
 * Standard input is a socket. A request is two uint64s, a verb and a resource. So is its answer:
 * whether it was done, and the nanoseconds that sanlock took.
 */

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include <sanlock.h>
#include <sanlock_admin.h>
#include <sanlock_resource.h>
#include <sanlock_rv.h>

enum { ACQUIRE, ACQUIRE_SHARED, RELEASE, FORMAT_SPACE, FORMAT_RESOURCE, JOIN, LEAVE };

enum {
    MIB = 1 << 20,
    /* A resource for few hosts has less to scan. */
    NUM_HOSTS = 8,
    /* In seconds, and the least. It sets how long joining takes, and has no part in acquiring. */
    IO_TIMEOUT = 1,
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

/* The daemon may still be starting. */
static int register_client(void)
{
    int client = sanlock_register();
    for (int tries = 0; client < 0 && tries < 3000; tries++) {
        usleep(10000);
        client = sanlock_register();
    }
    check(client, "reach its daemon");
    return client;
}

/* Another host has it, or this one is still releasing it for a process that has exited. */
static int is_refusal(int result)
{
    return result == SANLK_ACQUIRE_IDLIVE || result == SANLK_ACQUIRE_OWNED ||
           result == SANLK_ACQUIRE_OWNED_RETRY || result == SANLK_ACQUIRE_OTHER ||
           result == SANLK_ACQUIRE_SHRETRY || result == -EAGAIN;
}

/* Returns whether it was done. */
static int serve(int client, uint64_t verb, struct sanlk_lockspace *space,
                 struct sanlk_resource *resource)
{
    int result;
    switch (verb) {
    case ACQUIRE:
    case ACQUIRE_SHARED:
        resource->flags |= verb == ACQUIRE_SHARED ? SANLK_RES_SHARED : 0;
        result = sanlock_acquire(client, -1, SANLK_ACQUIRE_OWNER_NOWAIT, 1, &resource, NULL);
        if (is_refusal(result))
            return 0;
        check(result, "acquire");
        break;
    case RELEASE:
        check(sanlock_release(client, -1, 0, 1, &resource), "release");
        break;
    case FORMAT_SPACE:
        check(sanlock_write_lockspace(space, 0, 0, IO_TIMEOUT), "format a lockspace");
        break;
    case FORMAT_RESOURCE:
        /* Twice, because 3.8.5's daemon takes num_hosts from the argument named max_hosts. */
        check(sanlock_write_resource(resource, NUM_HOSTS, NUM_HOSTS, 0), "format a resource");
        break;
    case JOIN:
        check(sanlock_add_lockspace_timeout(space, 0, IO_TIMEOUT), "join");
        break;
    case LEAVE:
        check(sanlock_rem_lockspace(space, 0), "leave");
        break;
    }
    return 1;
}

int main(int argc, char **argv)
{
    if (argc != 4 || strlen(argv[1]) >= SANLK_PATH_LEN) {
        fprintf(stderr, "sanlock: bad arguments, or the path of the leases is too long\n");
        return 1;
    }
    int is_4k = atoi(argv[3]) == 4096;

    struct sanlk_lockspace space = { .host_id = atoi(argv[2]) };
    space.flags = SANLK_LSF_ALIGN1M | (is_4k ? SANLK_LSF_SECTOR4K : SANLK_LSF_SECTOR512);
    strcpy(space.name, SPACE);
    strcpy(space.host_id_disk.path, argv[1]);

    struct sanlk_resource *resource = calloc(1, sizeof *resource + sizeof(struct sanlk_disk));
    if (!resource)
        return 1;
    resource->num_disks = 1;
    strcpy(resource->lockspace_name, SPACE);
    strcpy(resource->disks[0].path, argv[1]);

    int client = register_client();
    uint64_t request[2];
    while (recv(STDIN_FILENO, request, sizeof request, MSG_WAITALL) == sizeof request) {
        resource->flags = SANLK_RES_ALIGN1M | (is_4k ? SANLK_RES_SECTOR4K : SANLK_RES_SECTOR512);
        snprintf(resource->name, SANLK_NAME_LEN, "lock-%020llu", (unsigned long long)request[1]);
        resource->disks[0].offset = (1 + request[1]) * MIB;
        uint64_t started = now();
        uint64_t is_done = serve(client, request[0], &space, resource);
        uint64_t answer[2] = { is_done, now() - started };
        if (send(STDIN_FILENO, answer, sizeof answer, 0) != sizeof answer)
            return 1;
    }
    return 0;
}
