// Sending a form.

/**
 * Call `send(button)` on submit, one at a time. What it throws is shown beside its field, which for a refusal by the
 * server is the one that `blamed(error)` gives, or else in the form's own `.error`. `attempt` is as for `explain`.
 */
function onSubmit(form, attempt, send, blamed = () => null) {
  form.addEventListener("keydown", (event) => submitOnEnter(form, event));
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    for (const place of form.querySelectorAll(".error")) show(place);
    for (const control of form.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
    try {
      await send(event.submitter);
    } catch (error) {
      const field = error.field ?? blamed(error), place = field?.error ?? form.querySelector(":scope > .error");
      show(place, explain(error, attempt));
      place.classList.toggle("unreachable", error.code === "unreachable");
      field?.element.setAttribute("aria-invalid", "true");
      field?.element.focus();
    }
    form.ariaBusy = "false";
  };
}

/** Enter submits from a field that has one line, and Ctrl+Enter from any. Neither ever chooses between buttons. */
function submitOnEnter(form, event) {
  if (event.key !== "Enter" || event.isComposing || event.shiftKey) return;
  const { target } = event, buttons = [...form.querySelectorAll("button:not([type=button])")];
  const isOneLine = target.matches("textarea") && !target.value.includes("\n");
  if (!(event.ctrlKey || event.metaKey || isOneLine || buttons.includes(target))) return;
  event.preventDefault();
  const button = buttons.includes(target) ? target : buttons.length === 1 && buttons[0];
  if (button && !event.repeat) form.requestSubmit(button);
}
