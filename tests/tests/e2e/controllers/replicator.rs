use super::*;

const SELECTOR: &str = "kreflex.dev/replicate-to";
const NAMES: &str = "kreflex.dev/replicate-to-namespaces";

#[test]
fn copies_follow_their_original_and_the_namespaces() {
    let example = Example::install(&CLUSTER, "replicator");
    let admin = &example.api;
    let shared = admin.within(admin.create(namespace("shared")).name());
    let set_tier = |api: &Api, tier: &str| admin.patch(&namespace(api.namespace()), label("tier", tier));
    let [blue, green, taken] = ["blue", "green", "taken"].map(|suffix| example.other_namespace(suffix));
    let share = |object: Value| {
        let names = [&blue, &green, &taken].map(Api::namespace).join(",");
        let object = object.with(annotation(SELECTOR, "tier=gold")).with(annotation(NAMES, names));
        shared.create(object.with(label("kreflex.dev/replicate", "true")))
    };
    let login = secret("login", "one");
    let settings = config_map("settings").with(data(1));
    let one = "b25l";
    let two = "dHdv";

    set_tier(&blue, "gold");
    share(login.clone());
    let host = example.start();
    share(settings.clone());
    wait_for_field(&blue, &login, "/data/password", one);
    let untouched = wait_for_field(&blue, &settings, "/data/value", "1");

    set_tier(&green, "gold");
    wait_for_field(&green, &login, "/data/password", one);
    wait_for_field(&green, &settings, "/data/value", "1");
    shared.patch(&login, json!({"data": {"password": two}}));
    wait_for_field(&blue, &login, "/data/password", two);
    wait_for_field(&green, &login, "/data/password", two);

    // Drift is repaired.
    green.patch(&settings, data("edited"));
    green.delete(&login);
    wait_for_field(&green, &settings, "/data/value", "1");
    wait_for_field(&green, &login, "/data/password", two);

    // A selector that does not parse deletes nothing.
    shared.patch(&settings, annotation(SELECTOR, "tier in (gold"));
    wait_until("a warning", || shared.list("v1", "Event").iter().any(|event| event["reason"] == "NotReplicated"));
    shared.patch(&settings, annotation(SELECTOR, "tier=gold"));
    example.wait_until_idle(&host);

    host.stop();
    set_tier(&green, "silver");
    let host = example.start();
    green.wait_until_gone(&login);
    green.wait_until_gone(&settings);
    example.wait_until_idle(&host);
    assert_eq!(blue.get(&settings), Some(untouched));

    // Someone else's object is neither overwritten nor pruned.
    let unowned = taken.create(config_map("settings").with(data("theirs")));
    set_tier(&taken, "gold");
    let letter = wait_for("a dead letter", || example.dead_letters(example.name).pop());
    assert!(letter.text("/error").contains(&format!("{}/settings", taken.namespace())), "{letter}");
    taken.wait_for(&login);

    shared.delete(&login);
    shared.patch(&settings, label("kreflex.dev/replicate", ()));
    blue.wait_until_gone(&login);
    taken.wait_until_gone(&login);
    blue.wait_until_gone(&settings);
    host.wait_for_queued(example.name, 0);
    assert_eq!(taken.get(&settings), Some(unowned));
}
