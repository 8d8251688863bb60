// What a person is told of an error. The server's own messages advise a programmer, and name arguments and routes.

const EXPLANATIONS = {
  unreachable: "The server cannot be reached. Check that it is running.",
  closing: "The server is shutting down. Try again when it is back.",
  internal: "Something went wrong in the server. Its log has the cause.",
  graph_not_found: "This server has no graph of that name. Choose one from the list.",
  thread_not_found: "This graph has no thread of that name. It may have been deleted, or belong to another graph.",
  thread_busy: "This thread is running. Wait until it ends or pauses, and try again.",
  thread_exists: "A thread of that name exists already. Choose another name.",
  thread_unfinished: "This thread has unfinished work. Resume it, start a new thread, or tick “Discard the unfinished work”.",
  seq_not_found: "That part of the thread's history is no longer kept.",
  too_large: "That is more than the server accepts at once. Send less.",
};

/** `attempt` completes "You are not allowed to …". */
function explain(error, attempt = "do that") {
  if (error.code === "forbidden") return `You are not allowed to ${attempt}.`;
  if (error.code === "invalid_answer") return explainAnswer(error.message);
  if (error.code === "store_error") return `The server could not use its store. ${error.message}`;
  return own(EXPLANATIONS, error.code) ?? error.message.replace(/, or declare a default\.$/, ".");
}

function explainAnswer(message) {
  const reason = /, which is still open[.:] (.*)$/s.exec(message)?.[1];
  if (reason === "its check refused the value.") return "That answer was not accepted. Try another.";
  if (reason) return `That answer was not accepted: ${reason.replace(/, or declare a default\.$/, ".")}`;
  if (message.includes("answered already")) return "This question is no longer open. Somebody may have answered it.";
  return message.includes("has expired") ? "This question has expired." : message;
}
