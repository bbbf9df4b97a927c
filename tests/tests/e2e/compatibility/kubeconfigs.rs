//! The forms of kubeconfig that kubectl takes, proxies and credential plugins.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use kreflex_e2e::*;

fn kubeconfig(env: &TestEnv, cluster: Value, user: Value) -> Value {
    let mut config = env.cluster.kubeconfig();
    config["clusters"][0]["cluster"] = config["clusters"][0]["cluster"].take().with(cluster);
    config["users"][0]["user"] = config["users"][0]["user"].take().with(user);
    config
}

fn token(env: &TestEnv) -> String {
    env.cluster.kubeconfig().text("/users/0/user/token").to_owned()
}

fn check(env: &TestEnv, variables: &[(&str, &str)]) -> Finished {
    env.add_rule(env.rule("all"));
    Process::run(env.command(&["check", "rules"]).envs(variables.iter().copied()), "")
}

fn openssl(env: &TestEnv, line: &str) {
    Process::run(Command::new("openssl").args(line.split(' ')).current_dir(env.path(".")), "").succeeds();
}

/// A proxy that leads only to the test's API server. Returns its address, and what `greet` has read from each client.
fn proxy(env: &TestEnv, greet: fn(&TcpStream) -> io::Result<String>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, server) = (listener.local_addr().unwrap().to_string(), env.cluster.url().replace("https://", ""));
    let (sender, greetings) = mpsc::channel();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let _ = sender.send(greet(&client).unwrap());
            let upstream = TcpStream::connect(&server).unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), upstream.try_clone().unwrap()), (upstream, client)]
            {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    (address, greetings)
}

fn greet_http(mut client: &TcpStream) -> io::Result<String> {
    let head: Vec<_> =
        BufReader::new(client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    Ok(head.join("\n"))
}

fn greet_socks(mut client: &TcpStream) -> io::Result<String> {
    let (mut methods, mut request) = ([0; 3], [0; 300]);
    client.read_exact(&mut methods)?;
    client.write_all(&[5, 0])?;
    let length = client.read(&mut request)?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(String::from_utf8_lossy(&request[..length]).into_owned())
}

#[test]
fn the_forms_that_kubectl_takes_work() {
    let env = TestEnv::new();
    let authority = env.cluster.kubeconfig().text("/clusters/0/cluster/certificate-authority").to_owned();
    openssl(&env, &format!("x509 -in {authority} -out leaf.crt"));
    openssl(&env, &format!("base64 -in {authority} -out wrapped"));
    env.write_home("config", "[req]\ndistinguished_name = name\n[name]\n");
    openssl(&env, "req -config config -newkey rsa:2048 -nodes -subj /CN=me -keyout v1.key -out request");
    openssl(&env, "x509 -req -in request -signkey v1.key -out v1.crt");
    env.write_home("token", format!("\u{feff}{}\r\n", token(&env)));
    let wrapped = fs::read_to_string(env.path("wrapped")).unwrap();

    for (cluster, user) in [
        (json!({"certificate-authority": env.path("leaf.crt")}), json!({})),
        (json!({"certificate-authority": "", "certificate-authority-data": wrapped, "proxy-url": ""}), json!({})),
        (json!({"server": env.cluster.url().replace("https://", ""), "tls-server-name": "kubernetes"}), json!({})),
        (json!({}), json!({"token": "", "tokenFile": env.path("token"), "client-key": ""})),
        (json!({}), json!({"client-certificate": env.path("v1.crt"), "client-key": env.path("v1.key")})),
        (json!({}), json!({"exec": {"command": "false"}})),
    ] {
        env.use_kubeconfig(&kubeconfig(&env, cluster, user));
        check(&env, &[]).succeeds();
    }

    let config = env.write_home("real", env.cluster.kubeconfig().to_string());
    env.write_home("empty", "apiVersion: v1\nkind: Config\nclusters: null\ncurrent-context: \"\"\n");
    check(&env, &[("KUBECONFIG", &format!("missing::empty:{}", config.display()))]).succeeds();
}

#[test]
fn verification_is_never_loosened() {
    let env = TestEnv::new();
    let stranger = Certificates::default();
    for (cluster, cause) in [
        (json!({"certificate-authority": stranger.path("ca.crt")}), "UnknownIssuer"),
        (json!({"certificate-authority": stranger.path("server.crt")}), "UnknownIssuer"),
        (json!({"tls-server-name": "other.test"}), "not valid for name"),
        (json!({"insecure-skip-tls-verify": true}), "both a certificate authority and"),
    ] {
        env.use_kubeconfig(&kubeconfig(&env, cluster, json!({})));
        check(&env, &[]).exits(1).prints(&[cause]);
    }
}

#[test]
fn a_proxy_is_used_where_kubectl_uses_one() {
    let env = TestEnv::new();
    let ((http, connects), (socks, requests)) = (proxy(&env, greet_http), proxy(&env, greet_socks));
    let behind_proxy = json!({"server": "https://kubernetes.default.svc"});

    check(&env, &[("HTTPS_PROXY", &http), ("NO_PROXY", "a,")]).succeeds();
    assert!(connects.try_recv().is_err(), "a server on loopback is reached directly");

    env.use_kubeconfig(&kubeconfig(&env, behind_proxy.clone(), json!({})));
    check(&env, &[("https_proxy", &format!("http://me:p%40ss@{http}")), ("NO_PROXY", "a,")]).succeeds();
    let head = connects.try_recv().unwrap();
    assert!(head.starts_with("CONNECT kubernetes.default.svc:443") && head.contains("Basic bWU6cEBzcw=="), "{head}");

    env.use_kubeconfig(&kubeconfig(
        &env,
        behind_proxy.with(json!({"proxy-url": format!("socks5://{socks}")})),
        json!({}),
    ));
    check(&env, &[("NO_PROXY", "*")]).succeeds();
    assert!(requests.try_recv().unwrap().contains("kubernetes.default.svc"));
}

/// A user whose plugin counts its runs, and prints the file `credential`.
fn exec_user(env: &TestEnv) -> Value {
    let script = format!("cd {}; echo >>runs; cat credential", env.path(".").display());
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", script]}})
}

fn runs(env: &TestEnv) -> usize {
    fs::read(env.path("runs")).unwrap().len()
}

#[test]
fn a_credential_plugin_runs_again_only_when_its_token_is_refused() {
    let env = TestEnv::new();
    let proxy = env.proxy();
    env.write_home("credential", json!({"status": {"token": token(&env)}}).to_string());
    env.use_kubeconfig(&proxy.kubeconfig_for(exec_user(&env)));
    let namespaces: Vec<_> = (0..10).map(|n| format!("{}-{n}", env.namespace)).chain([env.namespace.clone()]).collect();
    env.add_rule(env.rule("all").watch(json!({"namespaces": namespaces})));
    let _host = env.start();

    let outage = proxy.inject(ALWAYS, |_| true, Fault::Instead(Response::Disconnect));
    proxy.close_watches();
    outage.wait_for_hits(40);
    outage.remove();
    env.api.create(config_map("a"));
    env.endpoint.wait_for("all", "Added a");
    assert_eq!(runs(&env), 1);

    proxy.inject(1, Request::is_watch, Fault::status(401, "Unauthorized"));
    proxy.close_watches();
    wait_until("the plugin to run again", || runs(&env) == 2);
}

#[test]
fn a_credential_plugin_that_fails_is_named_and_its_output_is_not_shown() {
    let env = TestEnv::new();
    env.write_home("credential", r#"{"status": {"token": "hunter2""#);
    env.use_kubeconfig(&kubeconfig(&env, json!({}), exec_user(&env).with(json!({"token": ""}))));
    assert!(!check(&env, &[]).exits(1).prints(&["`/bin/sh` prints no ExecCredential"]).text().contains("hunter2"));

    let absent = json!({"token": null, "exec": {"command": "no-such-plugin", "installHint": "Install it\nfirst"}});
    env.use_kubeconfig(&kubeconfig(&env, json!({}), absent));
    check(&env, &[]).exits(1).prints(&["`no-such-plugin` does not start", "Install it"]);
}
