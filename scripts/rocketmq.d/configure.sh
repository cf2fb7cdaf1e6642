# shellcheck shell=bash disable=SC2154
# Writes the configuration files and certificates that the options of scripts/rocketmq ask for,
# into the current folder.

make_certificates() {
  local key=(-newkey rsa:2048 -nodes) days=(-days 365)
  openssl req -x509 "${key[@]}" "${days[@]}" -config "$1" -extensions ca \
    -subj '/CN=rmqcore test CA' -keyout ca.key -out ca.pem &&
    openssl req "${key[@]}" -config "$1" -subj /CN=localhost -keyout server.key -out server.csr &&
    openssl x509 -req "${days[@]}" -extfile "$1" -extensions server \
      -CA ca.pem -CAkey ca.key -set_serial 1 -in server.csr -out server.pem &&
    rm ca.key server.csr
}

# proxy_json NODE. The proxy runs in the state folder.
proxy_json() {
  echo '{'
  [[ -z $acl ]] || cat <<'JSON'
  "authenticationEnabled": true,
  "authorizationEnabled": true,
  "authenticationMetadataProvider": "org.apache.rocketmq.proxy.auth.ProxyAuthenticationMetadataProvider",
  "authorizationMetadataProvider": "org.apache.rocketmq.proxy.auth.ProxyAuthorizationMetadataProvider",
  "enableAclRpcHookForClusterMode": true,
  "innerClientAuthenticationCredentials": "{\"accessKey\":\"admin\",\"secretKey\":\"admin-secret\"}",
JSON
  [[ -z $tls ]] || cat <<'JSON'
  "tlsTestModeEnable": false,
  "tlsCertPath": "conf/server.pem",
  "tlsKeyPath": "conf/server.key",
JSON
  [[ -z $metrics ]] || cat <<JSON
  "metricCollectorMode": "on",
  "metricCollectorAddress": "$metrics",
JSON
  # Without this, routes name only the answering proxy's port, and a client cannot fail over. Local
  # mode leaves it off, so that the gateway's tests prove that it rewrites routes.
  [[ $mode == local ]] || echo '  "useEndpointPortFromRequest": true,'
  cat <<JSON
  "rocketMQClusterName": "DefaultCluster",
  "proxyName": "$1",
  "grpcServerPort": $(port_of "$1"),
  "remotingListenPort": $(($(port_of "$1") - 1)),
  "localServeAddr": "127.0.0.1",
  "enablePrintJstack": false,
  "rocketmqMQClientNum": 1,
  "topicRouteServiceCacheRefreshSeconds": 1,
  "topicConfigCacheRefreshSeconds": 1,
  "subscriptionGroupConfigCacheRefreshSeconds": 1
}
JSON
}

# broker_conf NODE
broker_conf() {
  printf '%s\n' "brokerName=$1" "listenPort=$(port_of "$1")" "haListenPort=$(($(port_of "$1") + 1))" \
    "storePathRootDir=$state/store/$1"
  cat "$support/broker.conf" ${acl:+"$support/broker-acl.conf"}
}

configure() {
  local node output
  # Later commands read this, to act on the same cluster.
  printf '%s=%q\n' mode "$mode" version "$version" old_broker "$old_broker" acl "$acl" >options
  echo bindAddress=127.0.0.1 >namesrv.conf
  for node in $(brokers); do broker_conf "$node" >"$node.conf"; done
  for node in $(proxies); do proxy_json "$node" >"$node.json"; done
  # mqadmin signs its requests when this file exists.
  [[ -z $acl ]] || printf 'accessKey: admin\nsecretKey: admin-secret\n' >tools.yml
  [[ -z $tls ]] || output=$(make_certificates "$support/openssl.cnf" 2>&1) ||
    die "openssl could not make the certificates: $output"
}
