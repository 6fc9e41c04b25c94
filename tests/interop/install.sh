# shellcheck shell=bash
# Sourced by `run` and `lint`: installs the peers under target/interop.

suite=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
repo=$(cd "$suite/../.." && pwd)
peers=$repo/target/interop
mkdir -p "$peers/stamps"
export PYTHONPYCACHEPREFIX=$peers/pycache

# apt_install COMMAND:PACKAGE...: installs each package whose command is missing.
apt_install() {
    local pair missing=()
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
    if ((${#missing[@]})); then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "${missing[@]}"
    fi
}

# when_changed STEP INPUT...: runs the function STEP unless it last ran with the same code, and on
# the same input files.
when_changed() {
    local step=$1 stamp=$peers/stamps/$1 digest input
    shift
    digest=$({
        declare -f "$step"
        for input in "$@"; do
            (cd "$suite" && find -L "$input" -type f -exec sha256sum {} + | sort)
        done
    } | sha256sum)
    if [[ ! -f $stamp || $(<"$stamp") != "$digest" ]]; then
        echo "interop: ${step//_/ }" >&2
        rm -f "$stamp"
        "$step"
        echo "$digest" >"$stamp"
    fi
}

install_python_packages() {
    python3 -m venv "$peers/venv"
    pip_install requirements.txt
}

pip_install() {
    "$peers/venv/bin/pip" install --quiet --disable-pip-version-check -r "$suite/$1"
}

# copy_jars POM DIRECTORY
copy_jars() {
    rm -rf "${peers:?}/$2"
    mvn --batch-mode --quiet --file "$suite/java/$1" \
        dependency:copy-dependencies -DoutputDirectory="$peers/$2"
}

install_kafka_jars() {
    copy_jars pom.xml jars
}

install_connect_jars() {
    copy_jars connect.xml connect
}

install_kafka3_jars() {
    copy_jars kafka3.xml kafka3
}

build_java_client() {
    # Some of Kafka's dependencies name absent jars in their manifests, which -Xlint reports.
    local jars=("$peers"/jars/{kafka-{clients,streams},jackson-{annotations,core,databind}}-[0-9]*.jar)
    javac -Xlint:all -Werror -cp "$(IFS=: && echo "${jars[*]}")" -d "$peers/classes" \
        "$suite"/java/*.java
}

build_go_clients() {
    (cd "$suite/go" && go build -buildvcs=false -o "$peers/bin/" ./franz ./sarama ./visit)
}

# Node looks for packages beside the script, so the script goes to the packages.
install_node_client() {
    rm -rf "$peers/node"
    cp -r "$suite/node" "$peers/node"
    (cd "$peers/node" && npm ci --no-audit --no-fund --loglevel=error)
}

# Unpacked, because installing the package would start a service.
unpack_prometheus() (
    rm -rf "$peers/prometheus"
    mkdir "$peers/prometheus"
    cd "$peers/prometheus" || exit
    apt-get download -qq prometheus || { apt-get update -qq && apt-get download -qq prometheus; }
    dpkg-deb --extract prometheus_*.deb .
    rm prometheus_*.deb
)

install_compose() {
    rm -rf "$peers/compose"
    micromamba create --quiet --yes --prefix "$peers/compose" -c conda-forge docker-compose=5.5.1
}

# Makes two trees of this machine's release of Debian, since the binary needs its C library. `base`
# stands for the image's base, and `machine` can be booted. apt works in both without a network, from
# the packages in their /srv/packages.
bootstrap_debian() {
    local base=$peers/debian/base machine=$peers/debian/machine release mirror
    local for_image=(ca-certificates curl) for_machine=(dbus systemd systemd-sysv)
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    apt-get update -qq
    # shellcheck disable=SC2016 # apt expands it.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $release" "Component: main" | sed -n 1p)
    rm -rf --one-file-system "$peers/debian"
    mkdir "$peers/debian"
    debootstrap --variant=minbase "$release" "$base" "${mirror:?apt has no mirror of $release}" >/dev/null

    mkdir -p "$base/srv/packages/partial"
    apt-get install -qq -y --download-only --no-install-recommends -o APT::Sandbox::User=root \
        -o Dir::State::status="$base/var/lib/dpkg/status" -o Dir::Cache::pkgcache= \
        -o Dir::Cache::archives="$base/srv/packages" "${for_image[@]}" "${for_machine[@]}"
    (cd "$base/srv/packages" && dpkg-scanpackages . >Packages 2>/dev/null)
    echo "deb [trusted=yes] file:/srv/packages ./" >"$base/etc/apt/sources.list"
    rm -r "$base"/var/cache/apt/archives/*.deb "$base"/var/lib/apt/lists/* "$base"/usr/share/{doc,locale,man}/*

    cp -a "$base" "$machine"
    unshare --net chroot "$machine" env DEBIAN_FRONTEND=noninteractive sh -c \
        'apt-get update -qq && apt-get install -qq -y --no-install-recommends "$@"' - "${for_machine[@]}" >/dev/null
}

install_peers() (
    # `run` and `lint` may start together.
    exec 9>"$peers/lock"
    flock 9
    apt_install kcat:kcat javac:default-jdk-headless mvn:maven go:golang-go npm:npm mount:mount faketime:faketime \
        mkfs.ext4:e2fsprogs mkfs.xfs:xfsprogs curl:curl openssl:openssl ip:iproute2 dpkg-shlibdeps:dpkg-dev systemd-analyze:systemd
    when_changed install_python_packages requirements.txt
    when_changed install_kafka_jars java/pom.xml
    when_changed install_connect_jars java/connect.xml
    when_changed install_kafka3_jars java/kafka3.xml
    when_changed build_java_client java
    when_changed build_go_clients go
    when_changed install_node_client node
    when_changed unpack_prometheus
    # Without it, the tests use Docker's own plugin.
    if command -v micromamba >/dev/null; then
        when_changed install_compose
    fi
)

# What it takes to boot the package and to run the image, which --quick leaves out.
install_hosts() (
    exec 9>"$peers/lock"
    flock 9
    apt_install debootstrap:debootstrap systemd-nspawn:systemd-container podman:podman runc:runc ps:procps
    when_changed bootstrap_debian /etc/os-release
)
