// Times as people read and type them.

// As 1:05, 1:05.3 or 1:02:05. A player shows the second that has begun, so only decimals are rounded.
export function clock(seconds, decimals = 0) {
  const scale = 10 ** decimals;
  const ticks = decimals ? Math.round(seconds * scale) : Math.floor(seconds + 1e-3);
  const whole = Math.floor(ticks / scale);
  const pad = (number, width = 2) => String(number).padStart(width, "0");
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const fraction = `.${pad(ticks % scale, decimals)}`.replace(/\.?0*$/, "");
  return `${hours ? `${hours}:${pad(minutes)}` : minutes}:${pad(whole % 60)}${fraction}`;
}

export function span({ start, end }) {
  const decimals = clock(start) === clock(end) ? 2 : 0;
  return `${clock(start, decimals)}–${clock(end, decimals)}`;
}

// From seconds, m:ss or h:mm:ss, with a decimal point or comma.
export function parseTime(typed) {
  const text = typed.normalize("NFKC").trim();
  if (!/^(\d+:){0,2}(\d+[.,]?\d*|[.,]\d+)$/.test(text)) {
    throw new Error(`“${text}” is not a time. Type seconds, or m:ss.`);
  }
  return text.replace(",", ".").split(":").reduce((total, part) => 60 * total + Number(part), 0);
}

export function roughly(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}
