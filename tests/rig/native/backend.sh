# shellcheck shell=bash
# A real Kubernetes on one Linux host, from packages alone: no Docker and no registry.
# Each host (the hub and every node) has a network namespace and a PID namespace of its own.

source "$RIG/native/settings.sh"
source "$RIG/native/credentials.sh"
source "$RIG/native/images.sh"

install_backend() {
  apt_install buildah busybox-static conntrack containerd containernetworking-plugins curl debootstrap \
    iproute2 iptables openssl procps runc socat tini
  conda_install kubernetes kubernetes-server=1.34.3 etcd=3.4.16 coredns=1.8.4
}

in_network() { nsenter --net="/run/netns/slatemill-$1" "${@:2}"; }

add_network() {
  ip netns add "slatemill-$1"
  in_network "$1" ip link set lo up
  in_network "$1" sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.send_redirects=0
}

# power_on HOST SCRIPT [ARG]. A host is one PID namespace, so it all ends with its supervisor.
power_on() {
  local network=(--net="/run/netns/slatemill-$1")
  [[ $1 != gateway ]] || network=()
  mkdir -p "$STATE/$1"
  setsid nsenter "${network[@]}" unshare --pid --fork --kill-child --mount --mount-proc --uts --ipc \
    tini -- "$RIG/native/$2" "${@:3}" </dev/null >"$STATE/$1/boot.log" 2>&1 &
  echo $! >"$STATE/$1/pid"
  disown
}

power_off() {
  local pid
  pid=$(cat "$STATE/$1/pid" 2>/dev/null) || return 0
  # After a reboot the id may be another process's.
  if grep -qaF /rig/native/ "/proc/$pid/cmdline" 2>/dev/null; then kill -KILL "$pid"; fi
  rm "$STATE/$1/pid"
}

# The caller's own cgroup in each hierarchy: nodes nest under it, inside the caller's limits.
own_cgroups() {
  local controllers path mount
  while IFS=: read -r _ controllers path; do
    mount=/sys/fs/cgroup/${controllers#name=}
    [[ -n $controllers || ! -d /sys/fs/cgroup/unified ]] || mount=/sys/fs/cgroup/unified
    [[ ! -d $mount$path ]] || echo "${mount%/}${path%/}"
  done </proc/self/cgroup
}

plug_in_node() {
  local name=node-$1 address
  address=$(node_address "$1")
  add_network "$name"
  in_network hub ip link add "$name" up master lan type veth peer eth0 netns "slatemill-$name"
  in_network "$name" ip addr add "$address/24" dev eth0
  in_network "$name" ip link set eth0 address "02:00:00:00:00:0$1" up
  in_network "$name" ip route add default via "$HUB"
  in_network hub ip route replace "$(node_pods "$1")" via "$address"
}

start_nodes() {
  local n
  own_cgroups >"$STATE/cgroups"
  write_credentials
  write_pause_image
  add_network hub
  # With no address of its own a bridge borrows a port's, and changes it when that port goes.
  in_network hub ip link add lan address 02:00:00:00:00:ff up type bridge
  in_network hub ip addr add "$HUB/24" dev lan
  in_network hub sysctl -qw net.bridge.bridge-nf-call-iptables=0
  power_on hub hub
  power_on gateway gateway
  for n in "${NODES[@]}"; do boot_node "$n"; done
  in_network hub ip route add "$SERVICES" via "$(node_address 1)"
}

remove_nodes() {
  local home group network
  for home in "$STATE"/*/; do power_off "$(basename "$home")"; done
  [[ -e $STATE/cgroups ]] || return 0
  while read -r group; do
    for home in "$group"/slatemill-node-*; do
      [[ ! -d $home ]] || wait_for "the removal of $home" find "$home" -depth -type d -delete
    done
  done <"$STATE/cgroups"
  for network in /run/netns/slatemill-*; do [[ ! -e $network ]] || ip netns delete "${network##*/}"; done
}

node_name() { echo "node-$1"; }
node_ctr() { ctr --address "$STATE/node-$1/containerd.sock" --namespace k8s.io "${@:2}"; }
in_cluster() { KUBECONFIG=$STATE/kubeconfig.inner in_network hub "$@"; }
cut_node() { in_network hub ip link set "node-$1" down; }
heal_node() { in_network hub ip link set "node-$1" up; }
switch_api() { echo "$1" 1<>"$STATE/hub/api-switch"; }

# There is no StorageClass, so MinIO's claim binds to this.
provide_volume() {
  mkdir -p "$STATE/volume"
  kubectl apply --filename - >/dev/null <<YAML
apiVersion: v1
kind: PersistentVolume
metadata: {name: minio}
spec:
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: slatemill, name: slatemill-minio}
  local: {path: "$STATE/volume"}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: test.slatemill.dev/node, operator: In, values: ["1"]}]}]
YAML
}

# The cable goes first: the shared kernel would tell the node's peers, which a dead machine cannot.
crash_node() {
  cut_node "$1"
  power_off "node-$1"
}

# On a new network stack: dead pods' interfaces linger in the old one, and would take the traffic
# of new pods that are given their addresses.
boot_node() {
  if [[ -e /run/netns/slatemill-node-$1 ]]; then
    power_off "node-$1"
    in_network hub ip link delete "node-$1"
    ip netns delete "slatemill-node-$1"
  fi
  plug_in_node "$1"
  power_on "node-$1" node "$1"
}
