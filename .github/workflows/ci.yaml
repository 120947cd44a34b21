name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
      - run: bash .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Build the image and run it
        run: |
          docker build --tag proxgate:local .
          docker run --rm --read-only proxgate:local rules
          docker save --output image.tar proxgate:local
      - uses: actions/upload-artifact@v4
        if: github.ref_type == 'tag'
        with: {name: image, path: image.tar, retention-days: 1}

  release:
    if: github.ref_type == 'tag'
    needs: [test, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v5
        with: {name: image}
      - name: Publish the image, the clusterctl assets and the binary
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME"
          assets=$(manifests/release.sh "$image")
          if [[ $(basename "$assets") != "$GITHUB_REF_NAME" ]]; then
            echo "The tag $GITHUB_REF_NAME is not the version in Cargo.toml." >&2
            exit 1
          fi
          docker load --input image.tar
          docker cp "$(docker create proxgate:local):/proxgate" "$assets/proxgate-linux-amd64"
          sums=$(cd "$assets" && sha256sum -- *)
          echo "$sums" >"$assets/SHA256SUMS"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker tag proxgate:local "$image"
          docker push "$image"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes "$assets"/*
