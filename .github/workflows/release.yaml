name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  assets:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Build clusterctl's assets and the chart
        # The runner comes with kubectl and helm.
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}"
          assets=$(manifests/release.sh "$image:$GITHUB_REF_NAME")
          manifests/package-chart.sh "$image" "$assets"
          if [[ $(basename "$assets") != "$GITHUB_REF_NAME" || ! -f $assets/proxgate-${GITHUB_REF_NAME#v}.tgz ]]; then
            echo "The tag $GITHUB_REF_NAME is not the version in both Cargo.toml and Chart.yaml." >&2
            exit 1
          fi
          mv "$assets" assets
      - uses: actions/upload-artifact@v4
        with: {name: assets, path: assets, retention-days: 1, if-no-files-found: error}

  image:
    needs: assets
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Build the image and run it
        # The image holds no libraries, so a binary that runs in it is static.
        run: |
          docker build --tag "proxgate:$ARCH" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$GITHUB_REF_NAME" .
          docker run --rm --read-only "proxgate:$ARCH" rules
          mkdir built
          docker save --output "built/image-$ARCH.tar" "proxgate:$ARCH"
          docker cp "$(docker create "proxgate:$ARCH"):/proxgate" "built/proxgate-linux-$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.arch }}
          path: built
          retention-days: 1
          if-no-files-found: error

  # The only job that may write. It checks nothing out.
  publish:
    needs: [test, assets, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v5
        with: {name: assets, path: assets}
      - uses: actions/download-artifact@v5
        with: {pattern: image-*, path: built, merge-multiple: true}
      - name: Push the image
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for arch in amd64 arm64; do
            docker load --input "built/image-$arch.tar"
            docker tag "proxgate:$arch" "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Push the chart
        run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push assets/proxgate-*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Create the release
        # Last, since clusterctl takes the newest release as soon as it is there.
        run: |
          mv built/proxgate-linux-* assets/
          sums=$(cd assets && sha256sum -- *)
          echo "$sums" >assets/SHA256SUMS
          flags=(--verify-tag --generate-notes)
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" assets/*
