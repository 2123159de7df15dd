// Routers keep no history of load, so the tab keeps what it has seen.

const STORED = "yarn-router.load";
const SPAN_MS = 15 * 60_000;
const LEAST_STEP_MS = 1500;
const GAP_MS = 10_000;

export let samples = JSON.parse(sessionStorage.getItem(STORED)) ?? [];

/** A silent member has no figures, nor has one whose RM denies this user. */
export const hasFigures = (member) => !member.is_silent && member.nodes !== undefined;
export const loadOf = (member) => (member.memory_mb ? member.used_memory_mb / member.memory_mb : 0);

export function recordLoad({ now_ms: ms, members }) {
  const step = ms - (samples.at(-1)?.ms ?? 0);
  if (Math.abs(step) < LEAST_STEP_MS) return;
  const heard = members.filter(hasFigures);
  const loads = Object.fromEntries(heard.map((member) => [member.id, Number(loadOf(member).toFixed(3))]));
  samples = [...samples.filter((old) => old.ms > ms - SPAN_MS && old.ms < ms), { ms, loads, afterGap: step > GAP_MS }];
}

addEventListener("pagehide", () => sessionStorage.setItem(STORED, JSON.stringify(samples)));
