// Gives each new team's Namespace a quota.

/** @param {import("kreflex-sdk").Event} event */
export function trigger({ object }) {
  const pods = "20";
  console.log(`${object.metadata.name} may run ${pods} Pods`);
  const metadata = { name: "default", namespace: object.metadata.name };
  const quota = { apiVersion: "v1", kind: "ResourceQuota", metadata, spec: { hard: { pods } } };
  return [{ apply: { object: quota } }];
}
