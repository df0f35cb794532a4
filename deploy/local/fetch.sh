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

# provide NAME CONDA-PACKAGES DEBIAN-PACKAGES: get programs by either means, into $cache/NAME.
# Neither needs root, and nothing outside that folder changes.
provide() {
  local prefix=$cache/$1
  [[ -f $prefix/installed ]] && return
  { from_conda "$prefix" "$2" || from_apt "$prefix" "$3"; } && touch "$prefix/installed"
}

from_conda() {
  local conda packages
  conda=$(type -P micromamba mamba conda | head -1) || true
  [[ $conda ]] || return 1
  echo "Installing $2 in $1 (once)..." >&2
  rm -rf "$1" && read -ra packages <<<"$2"
  "$conda" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
    "${packages[@]}" >&2
}

# Unpacks the packages, and those of their dependencies that the system lacks.
from_apt() {
  local work=$1/apt packages file
  type -P apt-get >/dev/null || return 1
  echo "Unpacking $2 in $1 (once)..." >&2
  rm -rf "$1" && mkdir -p "$work"/{lists,archives}/partial && read -ra packages <<<"$2"
  # The system's hooks would clean up, or index, the system's own folders.
  { apt-config dump | grep -v -- '-Invoke' && echo 'Dir::Etc::Parts "/dev/null";'; } >"$work/apt.conf"
  local apt=(env "APT_CONFIG=$work/apt.conf" apt-get -qq -o Debug::NoLocking=1
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
  "${apt[@]}" update >&2 || true # One dead source need not stop us.
  "${apt[@]}" install --download-only --reinstall --no-install-recommends "${packages[@]}" >&2 || return
  for file in "$work"/archives/*.deb; do dpkg-deb --extract "$file" "$1" || return; done
  rm -rf "$work"
  mend_links "$(realpath "$1")"
}

# A package's link may lead to a file that was unpacked with it, or to one that the system has.
mend_links() {
  local link target
  while read -r link; do
    target=$1$(readlink "$link")
    if [[ -e $target ]]; then ln -sfn "$target" "$link"; fi
  done < <(find "$1" -lname '/*')
  while read -r link; do
    target=$(readlink -m "$link")
    if [[ ! -e $link && -e ${target#"$1"} ]]; then ln -sfn "${target#"$1"}" "$link"; fi
  done < <(find "$1" -xtype l)
}

# Let the programs that from_apt put in a folder find their libraries.
use_libraries() {
  local folder
  for folder in "$1"/{usr/,}lib/*-linux-gnu*; do
    if [[ -d $folder ]]; then export LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}; fi
  done
}

listening() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

check_port() {
  if ! [[ $1 =~ ^[1-9][0-9]{0,4}$ ]] || (($1 > 65535)); then die "'$1' is no port. Use 1-65535."; fi
  if listening "$1"; then die "port $1 is in use. Choose another."; fi
}
