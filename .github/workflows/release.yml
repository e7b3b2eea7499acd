name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      AWS_ACCESS_KEY_ID: test
      AWS_SECRET_ACCESS_KEY: test
      AWS_REGION: us-east-1
      AWS_EC2_METADATA_DISABLED: "true"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # scripts/test-install installs from a clone, which cargo cannot do if it is shallow.
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: The tag is the crate's version
        run: |
          version=$(cargo metadata --no-deps --locked --format-version 1 |
            jq -r '.packages[] | select(.name == "rowfold") | .version')
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but the crate's version is $version."
            exit 1
          fi
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: .ci/run
      - run: scripts/test-install

  binary:
    name: binary (${{ matrix.target }})
    needs: check
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      matrix:
        include:
          - {target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04}
          - {target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm}
          - {target: aarch64-apple-darwin, runner: macos-26}
    env:
      TARGET: ${{ matrix.target }}
      # The oldest systems that the binaries run on, whatever the runners have. The README gives the first.
      GLIBC: "2.35"
      MACOSX_DEPLOYMENT_TARGET: "11.0"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - if: runner.os == 'macOS'
        run: cargo build --release --locked -p rowfold --bin rowfold --target "$TARGET"
      - if: runner.os == 'Linux'
        uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - if: runner.os == 'Linux'
        run: |
          pip install cargo-zigbuild
          cargo zigbuild --release --locked -p rowfold --bin rowfold --target "$TARGET.$GLIBC"
      - name: It needs no newer glibc
        if: runner.os == 'Linux'
        run: |
          needed=$(readelf --version-info "target/$TARGET/release/rowfold" | grep -oP 'GLIBC_\K[0-9.]+' | sort -V | tail -n 1)
          if ! printf '%s\n' "$needed" "$GLIBC" | sort -V --check=quiet; then
            echo "::error::The binary needs glibc $needed, but the README promises $GLIBC."
            exit 1
          fi
      - name: Try it
        run: |
          rowfold=$PWD/target/$TARGET/release/rowfold
          cd "$(mktemp -d)"
          "$rowfold" init --example
          "$rowfold" replay feed.jsonl
      - name: Pack it
        run: |
          name=rowfold-${GITHUB_REF_NAME#v}-$TARGET
          mkdir -p dist "$name/completions"
          cp "target/$TARGET/release/rowfold" README.md LICENSE-APACHE LICENSE-MIT "$name"
          "$name/rowfold" completions bash >"$name/completions/rowfold.bash"
          "$name/rowfold" completions zsh >"$name/completions/_rowfold"
          "$name/rowfold" completions fish >"$name/completions/rowfold.fish"
          tar -czf "dist/$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v7
        with:
          name: binary-${{ matrix.target }}
          path: dist/
          if-no-files-found: error

  lambda:
    name: lambda (${{ matrix.architecture }})
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      matrix:
        include:
          - {architecture: x86_64, target: x86_64-unknown-linux-gnu}
          - {architecture: arm64, target: aarch64-unknown-linux-gnu}
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install cargo-lambda
      - name: Build the zip
        run: |
          zip=dist/rowfold-views-${GITHUB_REF_NAME#v}-lambda-$ARCHITECTURE.zip
          flags=(--features postgres --views examples/single-table/views.sql --output "$zip")
          if [[ $ARCHITECTURE == arm64 ]]; then flags+=(--arm64); fi
          scripts/package "${flags[@]}"
      - uses: actions/upload-artifact@v7
        with:
          name: lambda-${{ matrix.architecture }}
          path: dist/
          if-no-files-found: error

  packages:
    name: packages (${{ matrix.platform }})
    needs: [binary, lambda]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 15
    strategy:
      matrix:
        include:
          - {platform: linux-x64, target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04}
          - {platform: linux-arm64, target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm}
          - {platform: darwin-arm64, target: aarch64-apple-darwin, runner: macos-26}
    env:
      PLATFORM: ${{ matrix.platform }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: actions/download-artifact@v8
        with:
          pattern: "{binary,lambda}-*"
          path: built
          merge-multiple: true
      - run: pip install --constraint <(grep '^wheel==' tests/deploy/requirements.txt) wheel
      - name: Build the packages
        run: |
          version=${GITHUB_REF_NAME#v}
          tar -xzf "built/rowfold-$version-$TARGET.tar.gz" -C built
          flags=(--only program --platform "$PLATFORM" --cli "built/rowfold-$version-$TARGET/rowfold")
          for architecture in x86_64 arm64; do
            unzip -p "built/rowfold-views-$version-lambda-$architecture.zip" bootstrap >"built/$architecture"
            flags+=(--function "built/$architecture")
          done
          scripts/dist "${flags[@]}" --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - name: Try them
        run: |
          dist=$PWD/dist
          cd "$(mktemp -d)"
          npm install --prefix . --offline --no-audit --no-fund "$dist"/*.tgz
          python3 -m venv venv
          venv/bin/pip install --no-index "$dist"/*.whl
          node_modules/.bin/rowfold init --example
          venv/bin/rowfold replay feed.jsonl
      # Every platform builds the launcher, and two artifacts must not hold one name when they are merged.
      - if: matrix.platform != 'linux-x64'
        run: rm "dist/rowfold-${GITHUB_REF_NAME#v}.tgz"
      - uses: actions/upload-artifact@v7
        with:
          name: packages-${{ matrix.platform }}
          path: dist/
          if-no-files-found: error

  cdk:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: pip install --constraint <(grep '^wheel==' tests/deploy/requirements.txt) wheel
      - name: Build the packages
        run: scripts/dist --only cdk --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - uses: actions/upload-artifact@v7
        with:
          name: packages-cdk
          path: dist/
          if-no-files-found: error

  publish:
    needs: [packages, cdk]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - run: sha256sum rowfold[-_]* >SHA256SUMS
        working-directory: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}

  # Both registries trust this workflow and the job's environment by name, so no token is stored.
  npm:
    needs: publish
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    environment: npm
    permissions:
      id-token: write
    steps:
      - uses: actions/setup-node@v5
        with:
          node-version: 24 # Trusted publishing needs npm 11.5.1, which 22 does not bring.
      - uses: actions/download-artifact@v8
        with:
          pattern: packages-*
          path: dist
          merge-multiple: true
      - name: Publish to npm
        run: |
          version=${GITHUB_REF_NAME#v}
          if [[ $version == *-* ]]; then tag=next; else tag=latest; fi
          # Each follows what it needs: npm skips an optional package that it cannot find, which leaves no program to run.
          for file in ./dist/rowfold-{linux,darwin}-*.tgz ./dist/rowfold{,-cdk}-"$version".tgz; do
            name=$(tar -xzOf "$file" package/package.json | jq -r .name)
            # npm refuses a version twice, so a rerun would never get past what the first run published.
            if [[ $(npm view "$name@$version" version 2>/dev/null) != "$version" ]]; then
              npm publish "$file" --access public --tag "$tag"
            fi
          done

  pypi:
    needs: publish
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: packages-*
          path: dist
          merge-multiple: true
      - run: rm dist/*.tgz
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          skip-existing: true
