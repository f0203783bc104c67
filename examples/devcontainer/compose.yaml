# A dev container whose only exit is outgate.
# Copy this folder to PROJECT/.devcontainer, and put a policy.toml in it.
# The engine's resolver and the host stay within reach: see docs/containers.md.

services:
  dev:
    image: buildpack-deps:bookworm
    command: [sleep, infinity]
    init: true
    working_dir: /workspace
    volumes:
      - ..:/workspace
      # Otherwise the container could rewrite its own policy, and this file.
      - .:/workspace/.devcontainer:ro
    environment:
      http_proxy: &proxy http://outgate:3128
      https_proxy: *proxy
      HTTP_PROXY: *proxy
      HTTPS_PROXY: *proxy
      no_proxy: &direct localhost,127.0.0.1,::1
      NO_PROXY: *direct
    networks: [inside]
    cap_drop: [NET_RAW]
    security_opt: ["no-new-privileges:true"]
    depends_on: [outgate]

  outgate:
    image: outgate # built from examples/Containerfile
    pull_policy: never
    command:
      - serve
      - --config=/policy/policy.toml
      - --listen=0.0.0.0:3128
      - --allow-client=172.30.99.0/24
      - --log=/dev/stdout
    volumes:
      # The folder, not the file: a mounted file misses an editor's replacement of it.
      - .:/policy:ro
    networks: [inside, outside]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 15s # longer than --drain

networks:
  inside:
    internal: true
    ipam:
      config:
        - subnet: 172.30.99.0/24 # as in --allow-client
  outside: {}
