# shellcheck shell=bash disable=SC2034
# The addresses of the native cluster. Its network has no route out.

HUB=10.77.0.1 # control plane and DNS
SERVICES=10.96.0.0/16
PODS=10.78.0.0/16
PAUSE_IMAGE=localhost/busybox:dev
BASE_IMAGE=localhost/slatemill-base:dev

node_address() { echo "10.77.0.$((10 + $1))"; }
node_pods() { echo "10.78.$1.0/24"; }

export PATH=$CACHE/kubernetes/bin:$PATH
