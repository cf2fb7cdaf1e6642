// Preloaded into the servers, so that they listen on loopback only. RocketMQ binds the proxy's
// ports and the replication port to 0.0.0.0, and has no setting for that.
#define _DEFAULT_SOURCE
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int descriptor, const struct sockaddr *address, socklen_t length) {
    struct sockaddr_in local;
    if (length == sizeof local && address->sa_family == AF_INET) {
        local = *(const struct sockaddr_in *)address;
        if (local.sin_addr.s_addr == htonl(INADDR_ANY)) local.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        address = (const struct sockaddr *)&local;
    }
    return (int)syscall(SYS_bind, descriptor, address, length);
}
