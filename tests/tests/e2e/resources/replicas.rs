//! Rule objects with several replicas and shards.

use super::*;

#[test]
fn each_status_has_one_writer_and_state_follows_a_failover_and_an_export() {
    let env = Tenancy::new();
    let nats = Nats::single();
    env.use_nats(&nats);
    let proxies = [(); 2].map(|()| ApiProxy::new(&env.api));
    let hosts = proxies.each_ref().map(|proxy| {
        let kubeconfig = env.write_home(
            &format!("config-{}", fastrand::u64(..)),
            env.with_own_namespace(proxy.kubeconfig()).to_string(),
        );
        env.launch().env("KUBECONFIG", kubeconfig).ready()
    });
    let tenants = [(&env.a, "left"), (&env.b, "right")];
    let rule = |(tenant, shard): (&Api, &str)| env.rule(tenant, "spread").shard(shard);
    tenants.into_iter().for_each(|pair| env.run(pair.0, rule(pair)));
    let led = wait_for_spread(&hosts, 2);
    let writes = |proxy: &ApiProxy, tenant: &Api| {
        proxy.count(|request| request.path() == format!("{}/status", tenant.path(&rule_object("spread"))))
    };

    for pair @ (tenant, shard) in tenants {
        let standby = &proxies[led.iter().position(|shards| shards[0] != shard).unwrap()];
        let before = writes(standby, tenant);
        env.run(tenant, rule(pair).spec(json!({"suspend": true})));
        assert_eq!(writes(standby, tenant), before);
        tenant.create(config_map("a"));
        hosts[0].wait_for_queued(&id(tenant, "spread"), 1);
    }
    let [first, second] = hosts;
    first.stop();
    env.run(&env.a, rule(tenants[0]));
    assert_eq!(env.events_until(&env.a, "spread", "Added a"), ["Added a"]);

    second.stop();
    env.kreflex(&["state", "export", "-o", "backup", "--state", &nats.url(), "--instance-id", &env.namespace])
        .succeeds();
    env.use_state("state");
    env.control(&["state", "import", "backup"]).succeeds();
    let _host = env.start();
    env.run(&env.b, rule(tenants[1]));
    assert_eq!(env.events_until(&env.b, "spread", "Added a"), ["Added a"]);
}
