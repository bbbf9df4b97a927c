use super::*;

fn commit(digit: char) -> String {
    digit.to_string().repeat(40)
}

fn push(host: &Host, delivery: &str, digit: char, key: &str) -> u16 {
    let repository = json!({"full_name": "example/shop", "pushed_at": 1_767_261_600});
    let body = json!({"ref": "refs/heads/main", "after": commit(digit), "repository": repository}).to_string();
    let signature = format!("sha256={}", hmac_sha256(key, &body));
    let headers = [("X-GitHub-Event", "push"), ("X-GitHub-Delivery", delivery), ("X-Hub-Signature-256", &signature)];
    call_webhook(host, "/github", &headers, &body)
}

#[test]
fn a_signed_push_starts_one_job_however_often_it_is_delivered() {
    let example = Example::install(&CLUSTER, "github-job");
    let ci = example.api.within(example.api.create(namespace("ci")).name());
    let host = example.start();
    assert_eq!(push(&host, "first", 'f', "another key"), 401);
    assert_eq!(push(&host, "first", 'a', Example::WEBHOOK_SECRET), 202);
    assert_eq!(push(&host, "first", 'a', Example::WEBHOOK_SECRET), 200);
    assert_eq!(push(&host, "second", 'b', Example::WEBHOOK_SECRET), 202);

    host.kill();
    let host = example.start();
    assert_eq!(push(&host, "second", 'b', Example::WEBHOOK_SECRET), 200);
    assert_eq!(push(&host, "first, under a new id", 'a', Example::WEBHOOK_SECRET), 202);
    assert_eq!(push(&host, "third", 'c', Example::WEBHOOK_SECRET), 202);
    example.wait_until_idle(&host);

    let jobs = ci.list("batch/v1", "Job");
    let mut built: Vec<_> = jobs.iter().map(|job| job.text("/spec/template/spec/containers/0/env/2/value")).collect();
    built.sort_unstable();
    assert_eq!(built, ['a', 'b', 'c'].map(commit));
}
