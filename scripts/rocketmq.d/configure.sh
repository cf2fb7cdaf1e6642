# shellcheck shell=bash
# Writes a server's configuration files and certificates into the current folder.

make_certificates() {
  local key=(-newkey rsa:2048 -nodes) days=(-days 365)
  openssl req -x509 "${key[@]}" "${days[@]}" -config "$1" -extensions ca \
    -subj '/CN=rmqcore test CA' -keyout ca.key -out ca.pem &&
    openssl req "${key[@]}" -config "$1" -subj /CN=localhost -keyout server.key -out server.csr &&
    openssl x509 -req "${days[@]}" -extfile "$1" -extensions server \
      -CA ca.pem -CAkey ca.key -set_serial 1 -in server.csr -out server.pem &&
    rm ca.key server.csr
}

# proxy_json ACL TLS METRICS, each empty when off. The proxy runs in the state folder.
proxy_json() {
  echo '{'
  [[ -z $1 ]] || cat <<'JSON'
  "authenticationEnabled": true,
  "authorizationEnabled": true,
  "authenticationMetadataProvider": "org.apache.rocketmq.proxy.auth.ProxyAuthenticationMetadataProvider",
  "authorizationMetadataProvider": "org.apache.rocketmq.proxy.auth.ProxyAuthorizationMetadataProvider",
  "enableAclRpcHookForClusterMode": true,
  "innerClientAuthenticationCredentials": "{\"accessKey\":\"admin\",\"secretKey\":\"admin-secret\"}",
JSON
  [[ -z $2 ]] || cat <<'JSON'
  "tlsTestModeEnable": false,
  "tlsCertPath": "conf/server.pem",
  "tlsKeyPath": "conf/server.key",
JSON
  [[ -z $3 ]] || cat <<JSON
  "metricCollectorMode": "on",
  "metricCollectorAddress": "$3",
JSON
  cat <<'JSON'
  "rocketMQClusterName": "DefaultCluster",
  "proxyName": "proxy-a",
  "grpcServerPort": 8081,
  "remotingListenPort": 8080,
  "localServeAddr": "127.0.0.1",
  "enablePrintJstack": false,
  "rocketmqMQClientNum": 1,
  "topicRouteServiceCacheRefreshSeconds": 1,
  "topicConfigCacheRefreshSeconds": 1,
  "subscriptionGroupConfigCacheRefreshSeconds": 1
}
JSON
}

# configure TEMPLATES MODE ACL TLS METRICS
configure() {
  local templates=$1 mode=$2 acl=$3 tls=$4 metrics=$5 output
  echo "$mode" >mode
  echo bindAddress=127.0.0.1 >namesrv.conf
  cat "$templates/broker.conf" ${acl:+"$templates/broker-acl.conf"} >broker.conf
  proxy_json "$acl" "$tls" "$metrics" >proxy.json
  # mqadmin signs its requests when this file exists.
  [[ -z $acl ]] || printf 'accessKey: admin\nsecretKey: admin-secret\n' >tools.yml
  [[ -z $tls ]] || output=$(make_certificates "$templates/openssl.cnf" 2>&1) ||
    die "openssl could not make the certificates: $output"
}
