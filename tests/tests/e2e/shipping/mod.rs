//! Getting rules and plugins to a host: packs, ConfigMaps, registries and instances.

mod configmaps;
mod instances;
mod packs;
mod registries;

use kreflex_e2e::*;

const SELECTOR: &str = "kreflex.dev/rules=true";

fn echo(version: &str) -> Vec<u8> {
    Plugin::echo(version).wasm()
}

/// Returns [`echo`] with a custom section of `size` bytes that do not compress.
fn heavy_echo(version: &str, size: usize) -> Vec<u8> {
    let mut section = vec![0; size];
    fastrand::Rng::with_seed(version.bytes().map(u64::from).sum()).fill(&mut section[1..]);
    let length = [0, 7, 14, 21].map(|shift| (size >> shift & 0x7f) as u8 | if shift < 21 { 0x80 } else { 0 });
    [&echo(version)[..], &[0], &length, &section].concat()
}

/// A rule that watches ServiceAccounts, since the ConfigMaps here contain the rules.
fn rule(env: &TestEnv, name: &str) -> Rule {
    env.rule(name).watch(json!({"kind": "ServiceAccount"}))
}

#[track_caller]
fn kubectl(env: &TestEnv, arguments: &[&str], input: &str) -> Finished {
    let mut command = env.cluster.kubectl();
    Process::run(command.args(["--namespace", &env.namespace]).args(arguments).current_dir(env.path("")), input)
}

#[track_caller]
fn apply(env: &TestEnv, manifests: &str) {
    kubectl(env, &["apply", "--server-side", "-f", "-"], &format!("{manifests}\n")).succeeds();
}

#[track_caller]
fn pack(home: &HomeDir, dir: &str, name: &str) -> Finished {
    home.kreflex(&["pack", dir, "--name", name]).succeeds()
}

/// Packs the rule `echo` with this plugin, and returns each ConfigMap's YAML.
fn pack_echo(env: &TestEnv, plugin: &[u8]) -> Vec<String> {
    env.write_home("source/echo.wasm", plugin);
    env.write_home("source/echo.yaml", rule(env, "echo").plugin("echo.wasm").to_string());
    let manifests = format!("\n{}", pack(env, "source", "demo").stdout);
    manifests.split("\n---").skip(1).map(|manifest| format!("---{manifest}\n")).collect()
}

fn use_own_namespace(env: &TestEnv, kubeconfig: Value) {
    env.use_kubeconfig(&env.with_own_namespace(kubeconfig));
}

fn names(host: &Host) -> Vec<String> {
    host.rules().iter().map(|rule| rule.text("/name").to_owned()).collect()
}
