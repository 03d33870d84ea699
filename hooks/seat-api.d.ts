import "./mod.d.ts";

declare module "./mod.d.ts" {
  interface Answer {
    /** The compaction window to set. */
    window?: string;
    clear?: boolean;
    lookInMs?: number;
  }

  interface SessionApi {
    info(): Promise<{ transcriptPath: string; state?: { status: string } }>;
    usage(options: { breakdown: "summary" }): Promise<{
      context: { breakdown?: { autocompactSource: string; rawMaxTokens: number } };
    }>;
  }

  interface Host {
    clock: { after(ms: number, callback: () => void): { cancel(): void } };
    command: { run(input: { command: string }): Promise<unknown> };
    env: {
      get(name: string): Promise<string | undefined>;
      set(name: string, value: string | undefined): Promise<unknown>;
    };
    prompt: {
      read(): Promise<{ text: string }>;
      submit(input: { text: string }): Promise<unknown>;
    };
  }

  interface Events {
    "session.start": Handler<{ isInteractive: boolean }>;
    "session.state": Handler<{ status: string }>;
    "command.run": Handler<{ command: string }>;
  }
}
