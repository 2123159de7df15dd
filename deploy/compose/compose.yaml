# Two routers and their store on one machine. docs/deployment.md has the steps.
name: yarn-router

x-router: &router
  build:
    context: ../..
    dockerfile: deploy/container/Dockerfile
  env_file: router.env
  environment:
    # Apart from the URL, so that it needs no percent-encoding.
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?choose a password for the store and put it in .env}
  networks: [default, store]
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 45s # above hold_seconds
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8089/readyz')"]
    interval: 5s
    timeout: 5s
    start_period: 60s

services:
  router-1:
    <<: *router
    depends_on:
      postgres: {condition: service_healthy}
    ports: ["127.0.0.1:8050:8050", "127.0.0.1:8051:8051", "127.0.0.1:8053:8053", "127.0.0.1:8089:8089"]
    volumes: ["router-1:/var/lib/yarn-router"]

  router-2:
    <<: *router
    # The first router on an empty store makes the admin token. This way, it is always router-1.
    depends_on:
      router-1: {condition: service_healthy}
    ports: ["127.0.0.1:8150:8050", "127.0.0.1:8151:8051", "127.0.0.1:8153:8053", "127.0.0.1:8189:8089"]
    volumes: ["router-2:/var/lib/yarn-router"]

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: router
      POSTGRES_DB: yarn
      POSTGRES_PASSWORD: *password
    networks: [store]
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      # Over TCP, because the temporary server that creates the database answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=router, --dbname=yarn]
      interval: 2s
      start_period: 60s

networks:
  store:
    internal: true

volumes:
  router-1:
  router-2:
  postgres:
