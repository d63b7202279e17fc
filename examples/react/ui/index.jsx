// The server bundles this file. A UI message names one of the default export's keys.
import "./ticket.css";

function Ticket({ destination, seat }) {
  return (
    <section className="ticket" aria-label="Ticket">
      <h2>To {destination}</h2>
      <p>9:15, seat {seat}</p>
    </section>
  );
}

export default { ticket: Ticket };
