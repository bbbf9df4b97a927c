// A plugin has neither Node's globals nor a browser's. These declarations merge with either's.
interface Console {
  debug(...parts: unknown[]): void;
  log(...parts: unknown[]): void;
  info(...parts: unknown[]): void;
  warn(...parts: unknown[]): void;
  error(...parts: unknown[]): void;
}

// eslint-disable-next-line no-var -- only a var can be declared twice
declare var console: Console;

declare function atob(data: string): string;
declare function btoa(data: string): string;
declare function structuredClone<T>(value: T): T;
