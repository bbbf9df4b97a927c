# A tag vX.Y.Z, with that version in Cargo.toml and Chart.yaml, publishes binaries, an image and the chart.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      number: ${{ steps.read.outputs.number }}
      image: ${{ steps.read.outputs.image }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: read
        run: |
          number=${GITHUB_REF_NAME#v}
          grep -qxF "version = \"$number\"" Cargo.toml || { echo "::error::Cargo.toml is not at $number"; exit 1; }
          echo "number=$number" >>"$GITHUB_OUTPUT"
          echo "image=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  ci:
    needs: version
    uses: ./.github/workflows/ci.yaml

  binary:
    needs: ci
    strategy:
      matrix:
        # The container's glibc is older than the runner's, so the binaries run on more systems.
        include:
          - {runner: ubuntu-24.04, container: "buildpack-deps:jammy", platform: linux-amd64}
          - {runner: ubuntu-24.04-arm, container: "buildpack-deps:jammy", platform: linux-arm64}
          - {runner: macos-15, container: "", platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - if: matrix.container
        run: |
          curl --proto '=https' --silent --show-error --fail https://sh.rustup.rs | sh -s -- -y --default-toolchain none
          echo "$HOME/.cargo/bin" >>"$GITHUB_PATH"
      - run: |
          rustup toolchain install stable --profile minimal
          cargo +stable build --locked --profile dist -p kreflex
          target/dist/kreflex --version
          cp LICENSE NOTICE target/dist
          tar -czf "kreflex-$GITHUB_REF_NAME-$PLATFORM.tar.gz" -C target/dist kreflex LICENSE NOTICE
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.platform }}
          path: kreflex-*.tar.gz

  image:
    needs: [version, ci]
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      TAG: ${{ needs.version.outputs.image }}:${{ needs.version.outputs.number }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: |
          docker build --file deploy/Dockerfile --tag "$TAG" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$TAG"

  publish:
    needs: [version, binary, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      IMAGE: ${{ needs.version.outputs.image }}
      VERSION: ${{ needs.version.outputs.number }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - name: Point the chart and the manifests at the image
        run: |
          sed -i "s|^  repository: kreflex$|  repository: $IMAGE|" deploy/helm/kreflex/values.yaml
          scripts/deploy.sh manifests
          kubectl kustomize deploy/manifests >dist/kreflex.yaml
          "$(scripts/deploy.sh tool helm)" package deploy/helm/kreflex --destination dist
          (cd dist && sha256sum kreflex* >SHA256SUMS)
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm=$(scripts/deploy.sh tool helm)
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          "$helm" registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          "$helm" push "dist/kreflex-$VERSION.tgz" "oci://$IMAGE/charts"
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
