// Finds where one crash loop, an episode, ends and the next begins.
//
// A looping container cycles through waiting, running and terminated, and may even become ready, so
// no single status means that it has recovered. A run of ten minutes ends the episode, as it resets
// the kubelet's backoff. All times are Unix seconds on the node's clock.

/**
 * @typedef {{ exitCode?: number, reason?: string, startedAt?: string, finishedAt?: string }} Run
 * @typedef {{ waiting?: { reason?: string }, terminated?: Run }} State
 * @typedef {{ name: string, restartCount: number, state?: State, lastState?: State }} Container
 *
 * @typedef {object} Episode One that has been announced, as of its latest backoff.
 * @property {number} restarts
 * @property {number | null} crashedAt Unknown once the node has removed the dead container.
 */

const STABLE_SECONDS = 10 * 60;
/** The most time between two crashes of one episode: the longest backoff, and a run that is not stable. */
export const ROUND_SECONDS = 5 * 60 + STABLE_SECONDS;

/** @param {Container} container */
export const isBackingOff = (container) => container.state?.waiting?.reason === "CrashLoopBackOff";

/** The finished runs that the status still shows, newest first. @param {Container} container */
export const runsOf = ({ state, lastState }) =>
  [state?.terminated, lastState?.terminated].filter((run) => !!run);

/** Whether this status could begin, prolong or end an episode. @param {Container} container */
export const mayChange = (container) =>
  isBackingOff(container) || (container.restartCount > 0 && runsOf(container).some(wasStable));

/** @param {Container} container @returns {Episode} */
export function episodeOf(container) {
  return {
    restarts: container.restartCount ?? 0,
    crashedAt: secondsOf(runsOf(container)[0]?.finishedAt),
  };
}

/** @param {Episode} episode @param {Container} container */
export function hasEnded({ restarts, crashedAt }, container) {
  const isLater = (/** @type {Run} */ run) => (secondsOf(run.finishedAt) ?? 0) > (crashedAt ?? 0);
  if (runsOf(container).some((run) => wasStable(run) && isLater(run))) return true;
  // After downtime the status may no longer show the stable run. The sign of one is then more time
  // between two crashes than the restarts between them can account for.
  const now = episodeOf(container);
  if (crashedAt === null || now.crashedAt === null) return false;
  return now.crashedAt - crashedAt > Math.max(now.restarts - restarts, 1) * ROUND_SECONDS;
}

/** @param {Run} run */
function wasStable(run) {
  const [start, end] = [secondsOf(run.startedAt), secondsOf(run.finishedAt)];
  return start !== null && end !== null && end - start >= STABLE_SECONDS;
}

/**
 * A container that could not start reports 1970 as its start time, which counts as unknown.
 * @param {string | undefined} time @returns {number | null}
 */
export function secondsOf(time) {
  return Math.floor(Date.parse(time ?? "") / 1000) || null;
}
