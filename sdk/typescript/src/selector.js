/** @import * as Api from "../types/index.js" */

const KEY = String.raw`(?:[a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9][-\w.]*`;
const VALUE = String.raw`[-\w.]*`;
const TERM = String.raw`^(?:(!) *(${KEY})|(${KEY})(?: *(==?|!=) *(${VALUE})| +(in|notin) *\(([-\w., ]*)\))?)$`;

/** @param {string | Api.LabelSelector} selector @returns {Api.Requirement[]} */
function requirementsOf(selector) {
  if (typeof selector === "string") {
    const terms = selector.match(/(?:\([^()]*\)|[^,])+/g) ?? [];
    return terms
      .map((term) => term.trim())
      .filter(Boolean)
      .map(parseTerm);
  }
  const { matchLabels, matchExpressions, ...others } = selector;
  const [other] = Object.keys(others);
  // A plain map of labels would otherwise select everything.
  if (other) throw new TypeError(`a selector has no field ${other}; put labels under matchLabels`);
  /** @type {Api.Requirement[]} */
  const equal = Object.entries(matchLabels ?? {}).map(([key, value]) => ({
    key,
    operator: "In",
    values: [value],
  }));
  return [...equal, ...(matchExpressions ?? [])];
}

/** @param {string} term @returns {Api.Requirement} */
function parseTerm(term) {
  const found = new RegExp(TERM).exec(term);
  if (!found)
    throw new RangeError(
      `${JSON.stringify(term.slice(0, 100))} is not a label selector such as a=b`,
    );
  const [, not, absentKey, key, comparison, value, membership, values] = found;
  if (not) return { key: absentKey, operator: "DoesNotExist" };
  if (comparison) return { key, operator: comparison === "!=" ? "NotIn" : "In", values: [value] };
  if (!membership) return { key, operator: "Exists" };
  return {
    key,
    operator: membership === "in" ? "In" : "NotIn",
    values: values.split(",").map((item) => item.trim()),
  };
}

/** @param {string} operator @returns {never} */
function unknown(operator) {
  throw new RangeError(`the operator ${operator} is none of In, NotIn, Exists and DoesNotExist`);
}

/** @type {typeof Api.matchesSelector} */
export function matchesSelector(selector, labels) {
  return requirementsOf(selector).every(({ key, operator, values }) => {
    const value = labels && Object.hasOwn(labels, key) ? labels[key] : undefined;
    const isListed = value !== undefined && (values ?? []).includes(value);
    if (operator === "In" || operator === "NotIn") return isListed === (operator === "In");
    if (operator === "Exists" || operator === "DoesNotExist")
      return (value !== undefined) === (operator === "Exists");
    return unknown(operator);
  });
}

/** @type {typeof Api.formatSelector} */
export function formatSelector(selector) {
  const terms = requirementsOf(selector).map(({ key, operator, values }) => {
    const listed = values ?? [];
    // A comma or a bracket in an object's text must not add a term.
    if (
      !new RegExp(`^${KEY}$`).test(key) ||
      !listed.every((value) => new RegExp(`^${VALUE}$`).test(value))
    ) {
      throw new RangeError(`the selector's term for ${JSON.stringify(key)} has no valid label`);
    }
    if (operator === "Exists") return key;
    if (operator === "DoesNotExist") return `!${key}`;
    if (operator !== "In" && operator !== "NotIn") return unknown(operator);
    if (listed.length === 0) throw new RangeError(`the selector's term for ${key} has no values`);
    if (listed.length === 1) return `${key}${operator === "In" ? "=" : "!="}${listed[0]}`;
    return `${key} ${operator.toLowerCase()} (${listed.join(",")})`;
  });
  return terms.join(",");
}
