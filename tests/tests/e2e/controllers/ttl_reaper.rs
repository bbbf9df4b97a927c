use super::*;

fn ttl(value: impl Into<Value>) -> Value {
    annotation("kreflex.dev/ttl", value)
}

#[test]
fn objects_go_when_their_latest_ttl_runs_out() {
    let example = Example::install(&CLUSTER, "ttl-reaper");
    let api = &example.api;
    let old = api.create(job("old").with(ttl("1s")));
    let shortened = api.create(config_map("shortened").with(ttl("7d")));
    let host = example.start();
    api.create(config_map("plain"));
    api.create(config_map("misspelt").with(ttl("soon")));
    // With no garbage collector here, a Job whose Pods were to be orphaned would stay.
    api.wait_until_gone(&old);
    api.patch(&shortened, ttl("1s"));
    api.wait_until_gone(&shortened);
    api.wait_until_gone(&api.create(config_map("dated").with(annotation("kreflex.dev/expires", "2020-01-01"))));

    host.stop();
    api.patch(&api.create(config_map("extended").with(ttl("0s"))), ttl("7d"));
    api.patch(&api.create(config_map("spared").with(ttl("0s"))), ttl(()));
    let last = api.create(config_map("last").with(ttl("3s")));
    let host = example.start();
    api.wait_until_gone(&last);
    example.wait_until_idle(&host);

    let left = api.list("v1", "ConfigMap");
    assert_eq!(left.iter().map(Json::name).collect::<Vec<_>>(), ["extended", "misspelt", "plain", "spared"]);
    let warning = wait_for("a warning", || api.list("v1", "Event").into_iter().find(|e| e["reason"] == "InvalidTTL"));
    assert_eq!(warning["involvedObject"]["name"], "misspelt");
}
