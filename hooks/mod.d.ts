// The part of Claude Code's mod API that the relay uses. A part that needs more extends these
// interfaces from its own `.d.ts` file.

/** What `tokenstile-hook` prints for the mod. */
export interface Answer {
  refuse?: string;
  toModel?: string;
  toUser?: string;
}

export interface SessionApi {
  info(): Promise<{ transcriptPath: string }>;
}

export interface Host {
  process: {
    hookEnv(): Promise<Record<string, string>>;
    run(
      argv: string[],
      init: { stdin: string; env: Record<string, string>; timeoutMs: number },
    ): Promise<{ stdout: string }>;
  };
  session: SessionApi;
  ui: { log(text: string): void };
}

export type Handler<Input, Result = unknown> = (
  $: Host,
  e: Input,
  next: (e: Input) => Promise<Result>,
) => Promise<Result>;

interface Step {
  turnId: string;
  index: number;
  agentId?: string;
}

interface StepResult extends Step {
  answer: string;
  toolUses: { name: string; input: unknown }[];
  stopReason: string | null;
  usage: Record<string, unknown> | null;
}

type Stream = AsyncGenerator<{ kind: string; index: number; text?: string }, StepResult>;

interface Spawn {
  tool_use_id: string;
  subagentType: string;
  parentAgentId?: string;
  fork: boolean;
  workflow?: { runId: string; agentIndex: number };
  resume?: { agentId: string };
}

export interface Events {
  "turn.step": ($: Host, e: Step, next: (e: Step) => Stream) => Stream;
  "turn.complete": Handler<{ agentId?: string; answer: string; isAborted: boolean }>;
  "agent.spawn": Handler<Spawn, { deny?: string }>;
}

export interface On {
  <Name extends keyof Events>(name: Name, handler: Events[Name]): void;
  (
    name: "command.run",
    only: { command: string[] },
    handler: Handler<{ command: string; args: string; origin: { kind: string } }>,
  ): void;
}
