// Starts a Job for each push that GitHub reports. The host has checked the signature.
import { type Event, type Outcome, query } from "kreflex-sdk";

const REMEMBER_FOR = "720h";

interface Config {
  repository: string;
  branches: string[];
  job: { spec: { template: { spec: PodSpec } } };
}

interface PodSpec {
  containers: Container[];
  initContainers?: Container[];
}

interface Container {
  env?: object[];
}

interface Push {
  ref?: string;
  after?: string;
  deleted?: boolean;
  repository?: { full_name?: string; pushed_at?: number };
}

export function trigger({ data, config }: Event<null, Config, { body: unknown }>): Outcome {
  if (typeof data.body !== "object" || data.body === null) {
    return { fail: "the body is not JSON; set the webhook's content type to application/json" };
  }
  const { ref, after: commit, deleted, repository }: Push = data.body;
  const branch = config.branches.find((name) => ref === `refs/heads/${name}`);
  if (repository?.full_name !== config.repository || branch === undefined || deleted) return {};
  if (typeof commit !== "string" || !/^[0-9a-f]{40,64}$/.test(commit)) {
    return { fail: "the push's `after` is not a commit's hash" };
  }

  // The host drops a repeated delivery id, but that header is not signed. These fields are.
  const key = `started/${branch}/${commit}/${repository.pushed_at}`;
  if (query.state(key)) return {};

  const variables = { GIT_REPOSITORY: config.repository, GIT_BRANCH: branch, GIT_COMMIT: commit };
  addVariables(config.job.spec.template.spec, variables);
  return {
    actions: [
      { create: { object: { apiVersion: "batch/v1", kind: "Job", ...config.job } } },
      { setState: { key, value: true, ttl: REMEMBER_FOR } },
    ],
  };
}

/** These variables go first, so that the Job's own variables can refer to them. */
function addVariables(pod: PodSpec, variables: Record<string, string>): void {
  const added = Object.entries(variables).map(([name, value]) => ({ name, value }));
  for (const container of [...pod.containers, ...(pod.initContainers ?? [])]) {
    container.env = [...added, ...(container.env ?? [])];
  }
}
