# Shared by the scripts, which source it. Moves to the root of the repository.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The toolkit's installer leaves nvcc off the PATH.
PATH=$PATH:/usr/local/cuda/bin

library_packages=(
  grpc-proto libabsl-dev libc-ares-dev libgrpc++-dev libprotobuf-dev libre2-dev libssl-dev zlib1g-dev
  libcli11-dev libdlpack-dev libfmt-dev liblzma-dev libspdlog-dev libxxhash-dev nlohmann-json3-dev
  libnats-dev prometheus-cpp-dev
)
build_packages=(
  cmake g++ ninja-build pkg-config protobuf-compiler protobuf-compiler-grpc python3-pip
  libgmock-dev libgtest-dev "${library_packages[@]}"
)

# Installs those of the named Debian packages that are missing.
install_packages() {
  local package missing=() sudo=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# make_debian_root DIRECTORY PACKAGE
# Makes the smallest Debian 12 file system that has the package, from this host's mirror.
make_debian_root() {
  local mirror
  install_packages debootstrap
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
  rm -rf "$1"
  debootstrap --variant=minbase "--include=$2" bookworm "$1" "$mirror" >/dev/null
}

# stage NAME COMMAND...
# Runs the command, and prints how long it took.
stage() {
  local TIMEFORMAT="== $1: %0R s, with %0U + %0S s of CPU"
  time "${@:2}"
}

# configure DIRECTORY [CMAKE OPTION...]
# This and `build` lock the directory, since .ci/run has several scripts running at once.
configure() {
  install_packages "${build_packages[@]}"
  local directory=$1 generator=()
  shift
  [[ -e $directory/CMakeCache.txt ]] || generator=(-G Ninja)
  mkdir -p "$directory"
  flock "$directory" cmake -S . -B "$directory" "${generator[@]}" --log-level=WARNING "$@" >&2
}

# build DIRECTORY [TARGET...]
build() {
  local directory=$1
  shift
  flock "$directory" cmake --build "$directory" --parallel "$(nproc)" --target "${@:-all}" >&2
}

# use_python DIRECTORY UV-PIP-INSTALL-ARGUMENT...
# Puts an environment with those packages on the PATH. pip would take minutes over PyTorch.
use_python() {
  install_packages g++ git python3 python3-dev python3-venv
  local directory=$PWD/$1
  shift
  [[ -x $directory/bin/pip ]] || python3 -m venv "$directory"
  "$directory/bin/pip" install --quiet --disable-pip-version-check uv==0.13.15
  UV_NATIVE_TLS=1 "$directory/bin/uv" pip install --quiet --python "$directory" "$@"
  PATH=$directory/bin:$PATH
}

use_python_tools() {
  use_python build/venv --requirement scripts/requirements.txt
}

# Puts the programs that check deploy/, and a broker, on the PATH. Debian lacks four of them, and
# without micromamba their tests are skipped.
use_deployment_tools() {
  local directory=$PWD/build/tools
  install_packages haproxy
  if [[ ! -e $directory/conda ]] && command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$directory/conda" --channel conda-forge \
      actionlint docker-compose grpcurl kubernetes-helm
  fi
  # These two are unpacked, since installing them would start their servers.
  if [[ ! -e $directory/usr/bin/promtool ]]; then
    mkdir -p "$directory"
    (cd "$directory" && apt-get download -qq prometheus && dpkg --extract prometheus_*.deb .)
  fi
  if [[ ! -e $directory/usr/sbin/nats-server ]]; then
    (cd "$directory" && apt-get download -qq nats-server && dpkg --extract nats-server_*.deb .)
  fi
  PATH=$directory/conda/bin:$directory/usr/bin:$directory/usr/sbin:$PATH
}

use_test_tools() {
  install_packages jq openssl
  use_deployment_tools
  use_python_tools
}

# build_for_tests [CMAKE OPTION...]
# Builds everything, and meanwhile fetches the tools, which is mostly waiting.
build_for_tests() {
  stage "packages" install_packages "${build_packages[@]}"
  stage "tools" use_test_tools &
  local tools=$!
  stage "configure" configure build "$@"
  stage "build" build build
  wait "$tools"
}
