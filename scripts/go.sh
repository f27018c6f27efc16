# shellcheck shell=sh
# Shared by the scripts that build programs from the pinned modules in lab/go, with no root and from
# this machine's own module proxy.
checkout=$(cd "$(dirname "$0")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/steelyard

# on_path PROGRAM prints where it is. A link in .tools/bin does not count: its pins may be old.
on_path() {
  found=$(command -v "$1") && [ "$found" != "$checkout/.tools/bin/$1" ] && echo "$found"
}

# link FILE NAME
link() {
  mkdir -p "$checkout/.tools/bin"
  [ "$(readlink "$checkout/.tools/bin/$2")" = "$1" ] || ln -sf "$1" "$checkout/.tools/bin/$2"
}

# build NAME MODULE PACKAGE [LINKER_FLAGS] links .tools/bin/NAME to a build in the user's cache.
build() {
  name=$1 module=$checkout/lab/go/$2 package=$3 linker_flags="-s -w ${4:-}"
  key=$({ uname -sm && echo "$package $linker_flags" && cat "$module"/go.* &&
    find "$module" -name '*.go' -exec cat {} +; } | cksum | tr ' ' -)
  program=$cache/$name-$key
  if [ ! -x "$program" ]; then
    if ! command -v go >/dev/null; then
      echo "$name not found: install Go $(sed -n 's/^go //p' "$module/go.mod") or later." >&2
      exit 1
    fi
    echo "Building $name into $cache. With Go's caches empty, this can take 12 minutes."
    mkdir -p "$cache"
    # Renamed only when whole, so that an interrupted or concurrent build leaves no broken program.
    draft=$(mktemp -d "$cache/draft.XXXXXX")
    trap 'rm -rf "$draft"' EXIT
    trap 'exit 1' HUP INT TERM
    GOWORK=off go build -C "$module" -mod=readonly -buildvcs=false -trimpath \
      -ldflags="$linker_flags" -o "$draft/$name" "$package"
    "$draft/$name" --version 2>/dev/null | sed -n 1p
    mv "$draft/$name" "$program"
    rmdir "$draft"
  fi
  link "$program" "$name"
}
