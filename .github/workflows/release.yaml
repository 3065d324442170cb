# Builds the wheels and the images of a version, and attaches them to a draft release. It has been
# checked with actionlint, and has never run.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: docker build --target wheels --output dist .
      - name: Try them where there is only Python
        run: >-
          docker run --rm --volume "$PWD/dist:/dist:ro" python:3.10-slim
          sh -c 'pip install /dist/*.whl && draftd --version && python -c "import draftd"'
      - name: Check that the tag names their version
        if: github.ref_type == 'tag'
        run: ls dist/draftd-"${GITHUB_REF_NAME#v}"-*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/*.whl

  images:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        target: [cpu, gpu]
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: docker build --target "$TARGET" --tag draftd .
      - name: Save under its version
        run: |
          version=$(docker run --rm draftd --version)
          name=draftd:$version
          [[ $TARGET == gpu ]] || name+=-cpu
          docker tag draftd "$name"
          docker save "$name" | gzip > "draftd-$version-$TARGET-image.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.target }}
          path: draftd-*-image.tar.gz

  release:
    if: github.ref_type == 'tag'
    needs: [wheels, images]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Make a draft release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes ./*
