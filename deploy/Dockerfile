# From the root of the repository: docker build -f deploy/Dockerfile -t fairgate .
FROM debian:12-slim AS build
COPY . /src
RUN /src/dev package

FROM debian:12-slim
RUN --mount=from=build,source=/src/build/release,target=/packages \
    apt-get update \
    && apt-get install --yes --no-install-recommends /packages/fairgate_*.deb \
    && rm -rf /var/lib/apt/lists/*
USER 65532:65532
EXPOSE 8080 9180
ENTRYPOINT ["fairgate"]
CMD ["serve", "-f", "/etc/fairgate", "--listen", ":8080", "--admin", ":9180"]
