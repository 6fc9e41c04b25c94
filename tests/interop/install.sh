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

# when_changed STEP INPUT...: runs the function STEP unless it last ran on the same inputs.
when_changed() {
    local step=$1 stamp=$peers/stamps/$1 digest
    shift
    digest=$(cd "$suite" && find install.sh "$@" -type f -exec sha256sum {} + | sort | sha256sum)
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
