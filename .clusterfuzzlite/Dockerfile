FROM gcr.io/oss-fuzz-base/base-builder-rust
RUN apt-get update && apt-get install -y --no-install-recommends zip
# The image's own toolchain may be older than esper needs.
ENV RUSTUP_TOOLCHAIN=nightly
RUN rustup toolchain install nightly --profile minimal --component rust-src
COPY . $SRC/esper
COPY .clusterfuzzlite/build.sh $SRC/
WORKDIR $SRC/esper
