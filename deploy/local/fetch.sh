# shellcheck shell=bash
# Sourced by the scripts beside it: where their downloads are kept, and how they get a program.

if ((EUID == 0)); then
  cache=${TENURE_CACHE:-/var/cache/tenure} # PostgreSQL will not run as root, or read root's home.
else
  cache=${TENURE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tenure}
fi

die() {
  echo "error: $*" >&2
  exit 1
}

# Run a command while no other script is changing the cache.
locked() {
  mkdir -p "$cache" || die "cannot make $cache. Set TENURE_CACHE to a folder that you can write."
  (umask 022 && flock 9 && "$@") 9>"$cache/lock"
}

# conda_install NAME PACKAGE...: put the packages in $cache/NAME, which needs no root.
conda_install() {
  local prefix=$cache/$1 conda
  [[ -f $prefix/installed ]] && return
  conda=$(type -P micromamba mamba conda | head -1) || true
  [[ $conda ]] || return 1
  echo "Installing ${*:2} in $prefix (once)..." >&2
  rm -rf "$prefix"
  "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
    "${@:2}" >&2 && touch "$prefix/installed"
}

listening() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

check_port() {
  if ! [[ $1 =~ ^[1-9][0-9]{0,4}$ ]] || (($1 > 65535)); then die "'$1' is no port. Use 1-65535."; fi
  if listening "$1"; then die "port $1 is in use. Choose another."; fi
}
