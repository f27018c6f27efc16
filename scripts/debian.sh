# shellcheck shell=sh
# Shared by the scripts that unpack Debian's packages into .tools/bin, with no root and from this
# machine's own mirror.
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH="$PATH:$tools/bin"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# apt-get with its lists and cache in the scratch folder.
private_apt() {
  apt-get -qq -o Dir::State::lists="$work/lists" -o Dir::State::status="$work/status" \
    -o Dir::Cache="$work/cache" "$@" >/dev/null 2>&1
}

# unpack 'PROGRAM...' [APT_OPTION...] takes each program from the package of the same name, and
# keeps them only if they all run here.
unpack() {
  programs=$1
  shift
  rm -rf "$work/debs"
  mkdir -p "$work/debs" "$work/lists/partial" "$work/cache" && touch "$work/status"
  cd "$work/debs" || return 1
  private_apt "$@" update || true # one broken source must not hide the others
  for program in $programs; do
    # Where there is no such package, an earlier one may have held the program.
    private_apt "$@" download "$program" && dpkg -x "$program"_*.deb .
    "usr/bin/$program" --version >/dev/null 2>&1 || return 1
  done
  mkdir -p "$tools/bin"
  for program in $programs; do
    mv "usr/bin/$program" "$tools/bin/" || return 1
    "$tools/bin/$program" --version 2>&1 | head -n 1
  done
}
