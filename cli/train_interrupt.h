#ifndef REGATTA_CLI_TRAIN_INTERRUPT_H_
#define REGATTA_CLI_TRAIN_INTERRUPT_H_

namespace regatta::cli {

// From now on Ctrl-C, SIGTERM and a closing terminal are only noted, so that
// the work can be saved. A second Ctrl-C or SIGTERM does what it would have
// done. Calling this again changes nothing.
void DeferInterrupt();

bool IsInterrupted();

// Lets a noted signal have its effect, which is to end the process.
void ResumeInterrupt();

}  // namespace regatta::cli

#endif  // REGATTA_CLI_TRAIN_INTERRUPT_H_
