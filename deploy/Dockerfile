# From the root of the checkout: docker build -f deploy/Dockerfile -t kreflex .

# Both stages are Debian 13, so the binary finds the glibc that it was linked against.
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --profile dist -p kreflex && \
    cp target/dist/kreflex /kreflex && \
    mkdir /data

# It has CA certificates, and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /kreflex /usr/local/bin/kreflex
COPY --from=build --chown=65532:65532 /data /var/lib/kreflex
COPY LICENSE NOTICE /usr/share/doc/kreflex/
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENV KREFLEX_STATE=/var/lib/kreflex/state KREFLEX_CACHE_DIR=/var/lib/kreflex/cache
ENTRYPOINT ["/usr/local/bin/kreflex"]
