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

/// The same, with a custom section of `size` bytes that do not compress.
fn heavy_echo(version: &str, size: usize) -> Vec<u8> {
    let mut section = vec![0; size];
    fastrand::Rng::with_seed(version.bytes().map(u64::from).sum()).fill(&mut section[1..]);
    let length = [0, 7, 14, 21].map(|shift| (size >> shift & 0x7f) as u8 | if shift < 21 { 0x80 } else { 0 });
    [&echo(version)[..], &[0], &length, &section].concat()
}

/// It watches ServiceAccounts, since the ConfigMaps here hold the rules.
fn rule(world: &World, name: &str) -> Rule {
    world.rule(name).watch(json!({"kind": "ServiceAccount"}))
}

#[track_caller]
fn kubectl(world: &World, arguments: &[&str], input: &str) -> Finished {
    let mut command = world.cluster.kubectl();
    Process::run(command.args(["--namespace", &world.namespace]).args(arguments).current_dir(world.path("")), input)
}

#[track_caller]
fn apply(world: &World, manifests: &str) {
    kubectl(world, &["apply", "--server-side", "-f", "-"], &format!("{manifests}\n")).succeeds();
}

#[track_caller]
fn pack(site: &Site, folder: &str, name: &str) -> Finished {
    site.kreflex(&["pack", folder, "--name", name]).succeeds()
}

/// Packs the rule `echo` with this plugin, and returns each ConfigMap's YAML.
fn pack_echo(world: &World, plugin: &[u8]) -> Vec<String> {
    world.write_home("source/echo.wasm", plugin);
    world.write_home("source/echo.yaml", rule(world, "echo").plugin("echo.wasm").to_string());
    let manifests = format!("\n{}", pack(world, "source", "demo").stdout);
    manifests.split("\n---").skip(1).map(|manifest| format!("---{manifest}\n")).collect()
}

fn settle_in(world: &World, kubeconfig: Value) {
    world.use_kubeconfig(&world.at_home(kubeconfig));
}

fn names(host: &Host) -> Vec<String> {
    host.rules().iter().map(|rule| rule.text("/name").to_owned()).collect()
}
