# From the repository's root: docker build -f docs/deploy/Dockerfile -t mcphub .
FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /usr/local

# It has no Node or Python. For stdio servers, build on this image and add what they need.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /var/lib/mcphub mcphub
COPY --from=build /usr/local/bin/mcphub /usr/local/bin/
USER mcphub
ENV MCPHUB_CONFIG=/etc/mcphub/mcphub.yaml MCPHUB_DB=/var/lib/mcphub/state
VOLUME /var/lib/mcphub
EXPOSE 9820
# tini reaps what servers leave behind.
ENTRYPOINT ["tini", "--", "mcphub"]
CMD ["serve", "--listen", "0.0.0.0:9820", "--log-format", "json"]
