FROM golang:1.26 AS build
ENV CGO_ENABLED=0
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -o /out/streamer ./cmd/streamer && mkdir /out/data

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/streamer /usr/local/bin/streamer
# A new volume takes its owner from these folders.
COPY --from=build --chown=65532:65532 /out/data /data
COPY --from=build --chown=65532:65532 /out/data /helper
WORKDIR /data
ENTRYPOINT ["/usr/local/bin/streamer"]
