// Times as people read and type them.

// As h:mm:ss. A player shows the second that has begun, so only decimals are rounded.
export function clock(seconds, decimals = 0) {
  const scale = 10 ** decimals;
  const ticks = decimals ? Math.round(seconds * scale) : Math.floor(seconds + 1e-3);
  const whole = Math.floor(ticks / scale);
  const pad = (number, width = 2) => String(number).padStart(width, "0");
  const text = `${Math.floor(whole / 3600)}:${pad(Math.floor(whole / 60) % 60)}:${pad(whole % 60)}`;
  return decimals ? `${text}.${pad(ticks % scale, decimals)}` : text;
}

export const span = ({ start, end }) => `${clock(start)}–${clock(end)}`;

// From seconds, m:ss or h:mm:ss, with a decimal point or comma.
export function parseTime(typed) {
  const text = typed.normalize("NFKC").trim();
  if (!/^(\d+:){0,2}(\d+[.,]?\d*|[.,]\d+)$/.test(text)) {
    throw new Error(`“${text}” is not a time. Type seconds, or h:mm:ss.`);
  }
  return text.replace(",", ".").split(":").reduce((total, part) => 60 * total + Number(part), 0);
}

export function roughly(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}
