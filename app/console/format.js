// Numbers and times as people read them, in the browser's locale and time zone.

const dateTimeFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const shortDateTimeFormat = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23",
});

export const formatDateTime = (time) => (time ? dateTimeFormat.format(new Date(time)) : "");
export const formatShortDateTime = (time) => (time ? shortDateTimeFormat.format(new Date(time)) : "");
export const formatCount = (n, singular, plural = `${singular}s`) => `${n.toLocaleString()} ${n === 1 ? singular : plural}`;
export const formatPercent = (fraction) => `${Number((100 * fraction).toPrecision(3))}%`;
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Returns `text` in NFC, without zero-width spaces, and with its whitespace trimmed and collapsed. */
export const normalizeText = (text) => text.normalize().replace(/[\u200b\u2060]/g, "").replace(/\s+/g, " ").trim();

export function formatDuration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** Returns `time` as YYYY-MM-DDTHH:MM:SS in the browser's time zone, or "" if it is invalid. */
export function toLocalDateTime(time) {
  const date = new Date(time || NaN);
  if (Number.isNaN(+date)) return "";
  return new Date(date - 60_000 * date.getTimezoneOffset()).toISOString().slice(0, 19);
}
