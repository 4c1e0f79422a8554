;;; Prints what a user would see after each action on the line $SITE.  -*- lexical-binding: t -*-

(defun session-wait (condition)
  (with-timeout (60 (error "Timed out"))
    (while (not (funcall condition)) (accept-process-output nil 0.05))))

(defun session-choose (title)
  (goto-char (point-min))
  (forward-line (1- (string-to-number (getenv "SITE"))))
  (let ((actions (eglot-code-actions (point) (point))))
    (eglot-execute (eglot-current-server) (seq-find (lambda (each) (equal (plist-get each :title) title)) actions))))

(run-hooks 'post-command-hook)          ; Batch mode has no command loop, and `eglot-ensure' waits for one.
(session-wait #'eglot-current-server)

(eglot--update-hints-1 (point-min) (point-max))
(session-wait (lambda () (overlays-in (point-min) (point-max))))
(dolist (overlay (overlays-in (point-min) (point-max)))
  (message "%s%s" (overlay-get overlay 'before-string) (overlay-get overlay 'after-string)))

(session-choose "Run dispatch")
(session-wait (lambda () (flymake-start) (flymake-diagnostics)))
(message "%s" (flymake-diagnostic-text (car (flymake-diagnostics))))
(session-choose "Generate benchmark")
