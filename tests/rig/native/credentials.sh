# shellcheck shell=bash
# The certificates, token and kubeconfigs of the native cluster.

write_kubeconfig() {
  cat >"$1" <<YAML
apiVersion: v1
kind: Config
current-context: slatemill
contexts: [{name: slatemill, context: {cluster: slatemill, user: admin}}]
clusters: [{name: slatemill, cluster: {server: "$2", certificate-authority: "$STATE/ca.crt"}}]
users: [{name: admin, user: {token: "$3"}}]
YAML
}

write_credentials() (
  cd "$STATE" || exit
  umask 077
  local token certificate=(openssl req -x509 -newkey rsa:2048 -nodes -days 30)
  "${certificate[@]}" -subj /CN=slatemill-tests -keyout ca.key -out ca.crt 2>/dev/null
  # rustls refuses a CA certificate as a server's own, so the server gets a leaf signed by it.
  "${certificate[@]}" -subj /CN=apiserver -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt \
    -addext basicConstraints=CA:FALSE \
    -addext "subjectAltName=IP:127.0.0.1,IP:$HUB,IP:10.96.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  openssl genrsa -out accounts.key 2048 2>/dev/null
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  write_kubeconfig kubeconfig "https://127.0.0.1:$API_PORT" "$token"
  write_kubeconfig kubeconfig.inner "https://$HUB:6443" "$token"
)
