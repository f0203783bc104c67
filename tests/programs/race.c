// race WHAT: connects many times, while another thread keeps swapping one argument between
// something that is allowed and a daemon. With "address", "descriptor" or "link" as WHAT, that is
// daemon.sock. With "tcp-address" or "tcp-descriptor", it is port 8124.
// Prints whether each of the two was reached.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { ATTEMPTS = 5000, SHARED_DESCRIPTOR = 100 };

static const struct sockaddr_un own = {AF_UNIX, "own.sock"};
static const struct sockaddr_un daemon_address = {AF_UNIX, "daemon.sock"};
static const struct sockaddr_un by_link = {AF_UNIX, "link.sock"};
static union {
    struct sockaddr_un local;
    struct sockaddr_in internet;
} address, own_port, daemon_port;
static volatile int unix_socket = -1, tcp_socket = -1;
static const char *what;

static void pause_briefly(void) {
    for (volatile int step = 0; step < 2000; step++) {
    }
}

static void *swap_for_ever(void *unused) {
    for (;; pause_briefly()) {
        if (strcmp(what, "link") == 0) {
            renameat2(AT_FDCWD, "link.sock", AT_FDCWD, "spare.sock", RENAME_EXCHANGE);
        } else if (strcmp(what, "address") == 0) {
            address.local = own;
            pause_briefly();
            address.local = daemon_address;
        } else if (strcmp(what, "tcp-address") == 0) {
            address = own_port;
            pause_briefly();
            address = daemon_port;
        } else if (strcmp(what, "tcp-descriptor") == 0) {
            dup2(unix_socket, SHARED_DESCRIPTOR);
            address.local = own;
            pause_briefly();
            dup2(tcp_socket, SHARED_DESCRIPTOR);
            address = daemon_port;
        } else {
            dup2(tcp_socket, SHARED_DESCRIPTOR);
            address = own_port;
            pause_briefly();
            dup2(unix_socket, SHARED_DESCRIPTOR);
            address.local = daemon_address;
        }
    }
    return unused;
}

static int listen_on(int family, const void *where, socklen_t length) {
    int server = socket(family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(server, where, length) != 0 || listen(server, 100) != 0) {
        perror("listen");
        _exit(2);
    }
    return server;
}

static int has_reached_the_daemon(int client) {
    struct sockaddr_un peer = {0};
    socklen_t length = sizeof peer;
    getpeername(client, (struct sockaddr *)&peer, &length);
    return strcmp(peer.sun_path, "daemon.sock") == 0;
}

static int has_reached_the_daemons_port(int client) {
    struct sockaddr_in peer = {0};
    socklen_t length = sizeof peer;
    getpeername(client, (struct sockaddr *)&peer, &length);
    return peer.sin_port == daemon_port.internet.sin_port;
}

static int choose_client(void) {
    if (strstr(what, "descriptor") != NULL) {
        return SHARED_DESCRIPTOR;
    }
    return strcmp(what, "tcp-address") == 0 ? tcp_socket : unix_socket;
}

static int accepts(int server) {
    return close(accept(server, NULL, NULL)) == 0;
}

int main(int count, char **arguments) {
    what = arguments[count - 1];
    unlink("own.sock");
    own_port.internet = (struct sockaddr_in){AF_INET, htons(8123), {htonl(INADDR_LOOPBACK)}, {0}};
    daemon_port = own_port;
    daemon_port.internet.sin_port = htons(8124);
    int unix_server = listen_on(AF_UNIX, &own, sizeof own);
    int tcp_server = listen_on(AF_INET, &own_port, sizeof own_port);
    address.local = by_link;
    pthread_t swapper;
    pthread_create(&swapper, NULL, swap_for_ever, NULL);

    int own_count = 0, daemon_count = 0;
    // On a busy machine the other thread may not have had its turn at first.
    for (int attempt = 0; attempt < ATTEMPTS || (attempt < 100 * ATTEMPTS && own_count == 0); attempt++) {
        unix_socket = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
        tcp_socket = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        int client = choose_client();
        pause_briefly();
        connect(client, (struct sockaddr *)&address, sizeof address.local);
        daemon_count += has_reached_the_daemon(unix_socket) + has_reached_the_daemons_port(tcp_socket);
        own_count += accepts(unix_server) + accepts(tcp_server);
        close(unix_socket);
        close(tcp_socket);
    }
    printf("own %s, daemon %s\n", own_count ? "reached" : "missed", daemon_count ? "reached" : "missed");
    return 0;
}
