import type { Handler } from "./mod.d.ts";

export interface Submission {
  text: string;
  origin: { kind: string };
}

declare module "./mod.d.ts" {
  interface SessionApi {
    append(row: { message: { type: "user"; content: { type: "text"; text: string }[] } }): Promise<unknown>;
  }

  interface Events {
    "prompt.submit": Handler<Submission>;
    "classic.UserPromptSubmit": Handler<{ prompt: string; tokenstile_origin?: string }>;
    "session.receive": Handler<{ text: string; agentId?: string; origin: { teammate?: string } }>;
  }
}
