# From the root of a checkout: docker build -f deploy/container/Dockerfile -t yarn-router .
ARG BASE=python:3.15-slim-trixie

FROM ${BASE} AS build
# gssapi has no Linux wheels, so pip compiles it.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev libkrb5-dev
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY router router
COPY policies policies
COPY statestore statestore
COPY proto/yarnproto proto/yarnproto
RUN python3 -m venv /opt/yarn-router && /opt/yarn-router/bin/pip install -c constraints.txt '.[kerberos]'

FROM ${BASE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgssapi-krb5-2 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 yarn-router \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/yarn-router --shell /usr/sbin/nologin yarn-router \
    && install -d -o 10001 -g 10001 -m 0700 /var/lib/yarn-router
COPY --from=build /opt/yarn-router /opt/yarn-router
ENV PATH=/opt/yarn-router/bin:$PATH
ENV YARN_ROUTER_STATE_DIR=/var/lib/yarn-router
# The router needs a user name, even where the platform picks a uid that /etc/passwd lacks.
ENV USER=yarn-router
# Kerberos would keep its replay cache in /var/tmp, a third directory to make writable.
ENV KRB5RCACHEDIR=/tmp
USER 10001:10001
WORKDIR /var/lib/yarn-router
# They stay on loopback until the settings name other addresses and an authentication mode.
EXPOSE 8050 8051 8053 8089
ENTRYPOINT ["yarn-router"]
CMD ["serve"]
