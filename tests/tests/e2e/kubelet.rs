//! Runs a pod's command as a local process, since no container can run here.
//!
//! Volumes become directories, with the modes that `fsGroup` gives them, and paths are moved to match.
//! The service account's token arrives by kubeconfig, and ports become free ones on loopback.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use kreflex_e2e::*;

pub struct Kubelet<'a> {
    env: &'a TestEnv,
    pod: Value,
    node: HomeDir,
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl<'a> Kubelet<'a> {
    /// Creates the Deployment's pod, so that admission checks it, and mounts its volumes.
    pub fn admit(env: &'a TestEnv, deployment: &Value) -> Self {
        let pod = env.api.create(object("v1", "Pod", deployment.name()).with(deployment["spec"]["template"].clone()));
        let kubelet = Self { env, pod, node: HomeDir::default() };
        let account = service_account(kubelet.pod.text("/spec/serviceAccountName"));
        let issued = env.api.request("POST", &(env.api.path(&account) + "/token"), Some(&json!({"spec": {}})));
        kubelet.node.use_kubeconfig(&env.with_own_namespace(env.cluster.kubeconfig_with(issued.text("/status/token"))));
        kubelet.sync_volumes();
        kubelet
    }

    fn container(&self) -> &Value {
        &self.pod["spec"]["containers"][0]
    }

    pub fn sync_volumes(&self) {
        for mount in items(&self.container()["volumeMounts"]) {
            let volume = items(&self.pod["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
            let volume = volume.unwrap();
            let dir = self.node.path(&format!("root{}", mount.text("/mountPath")));
            fs::create_dir_all(&dir).unwrap();
            fs::set_permissions(&dir, Permissions::from_mode(0o2777)).unwrap();
            if let Some(claim) = volume["persistentVolumeClaim"]["claimName"].as_str() {
                self.fetch("PersistentVolumeClaim", claim);
            }
            let sources = items(&volume["projected"]["sources"]).iter();
            let maps = sources.map(|source| self.fetch("ConfigMap", source.text("/configMap/name")));
            let secret = volume["secret"]["secretName"].as_str().map(|name| self.fetch("Secret", name));
            let mut files: Vec<_> = maps.chain(secret).flat_map(|source| files_of(&source)).collect();
            if let Some(picks) = volume["secret"]["items"].as_array() {
                let content = |pick: &Value| files.iter().find(|(key, _)| pick["key"] == *key).unwrap().1.clone();
                files = picks.iter().map(|pick| (pick.text("/path").to_owned(), content(pick))).collect();
            }
            if !files.is_empty() {
                update_volume(&dir, &files);
            }
        }
    }

    fn fetch(&self, kind: &str, name: &str) -> Value {
        self.env.api.get(&object("v1", kind, name)).unwrap_or_else(|| panic!("the pod needs the {kind} {name}"))
    }

    /// The root file system is read-only, so a path that lies in no volume is a mistake.
    pub fn localise(&self, text: &str) -> String {
        if let Some((flag, _port)) = text.split_once("listen=:") {
            return format!("{flag}listen=127.0.0.1:0");
        }
        if !text.starts_with('/') {
            return text.to_owned();
        }
        let mounts = items(&self.container()["volumeMounts"]);
        assert!(mounts.iter().any(|mount| text.starts_with(mount.text("/mountPath"))), "{text} is in no volume");
        self.node.path(&format!("root{text}")).display().to_string()
    }

    /// `kreflex` with the container's variables, as `kubectl exec` would run it.
    pub fn exec(&self, arguments: &[&str]) -> Command {
        let mut command = self.node.command(arguments);
        command.env_remove("KREFLEX_CACHE_DIR").env("TMPDIR", self.localise("/tmp"));
        for source in items(&self.container()["envFrom"]) {
            let variables = files_of(&self.fetch("Secret", source.text("/secretRef/name")));
            command.envs(variables.into_iter().map(|(name, value)| (name, String::from_utf8(value).unwrap())));
        }
        for variable in items(&self.container()["env"]) {
            command.env(variable.text("/name"), self.value_of(variable));
        }
        command
    }

    fn value_of(&self, variable: &Value) -> String {
        let Some(source) = variable.pointer("/valueFrom/secretKeyRef") else {
            return self.localise(variable.text("/value"));
        };
        let mut entries = files_of(&self.fetch("Secret", source.text("/name"))).into_iter();
        let (_, value) = entries.find(|(key, _)| source["key"] == *key).expect("the Secret lacks the key");
        String::from_utf8(value).unwrap()
    }

    /// Starts the container's command, and waits for its probes to pass.
    pub fn start(&self) -> Host {
        let arguments: Vec<_> = items(&self.container()["args"]).iter().map(|word| word.as_str().unwrap()).collect();
        let mut command = self.exec(&[]);
        command.args(arguments.iter().map(|argument| self.localise(argument)));
        let host = Launch::new(command).spawn();
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            let request = &self.container()[probe]["httpGet"];
            let port = items(&self.container()["ports"]).iter().find(|port| port["name"] == request["port"]).unwrap();
            assert!(arguments.contains(&format!("--listen=:{}", port["containerPort"]).as_str()));
            wait_until(probe, || host.get(request.text("/path")).0 == 200);
        }
        host
    }
}
