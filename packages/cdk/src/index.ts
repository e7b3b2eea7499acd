export * from "./props";
export * from "./views";
